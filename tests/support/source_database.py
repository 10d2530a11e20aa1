"""A plain-Python model of a source table, and random changes to it.

Each key has a random life of its own, so one batch carries hundreds of cases.
"""

from debezium_records import PLACEHOLDER, START, postgres
from lake import Record

KEYS = 150


class Database:
    """The table and its SCD2 history, from changes that are made in order."""

    def __init__(self, tracked):
        self.rows, self.history, self.tracked = {}, [], tracked
        self._open, self._clock = {}, {}

    def set(self, key, row, at):
        old = self.rows.pop(key, None)
        if row is not None:
            self.rows[key] = row
        if self._state(old) == self._state(row):
            if row is not None:
                self._open[key][1] = row
            return
        at = self._clock[key] = max(at, self._clock.get(key, at))
        if old is not None:
            self._open.pop(key)[3] = at
        if row is not None:
            self._open[key] = [key, row, at, None]
            self.history.append(self._open[key])

    def _state(self, row):
        return None if row is None else [row[name] for name in self.tracked]

    def assert_equals(self, lake, name, columns, has_history):
        assert lake.rows(name, "id", *columns) == sorted(
            (key, *(row[c] for c in columns)) for key, row in self.rows.items()
        )
        if has_history:
            stored = lake.rows(f"{name}_history", "id", *columns, "_valid_from", "_valid_to", "_is_current")
            found = [
                (*row[:-3], *(time and round(time.timestamp() * 1000) - START for time in row[-3:-1]), row[-1])
                for row in stored
            ]
            expected = [
                (key, *(row[c] for c in columns), start, end, end is None) for key, row, start, end in self.history
            ]
            assert sorted(found, key=repr) == sorted(expected, key=repr)


def postgres_workload(rng, *, toast, truncate):
    database, records = Database(["v", "body"]), []

    def send(op, row, lsn, **more):
        records.append(postgres(op, row, lsn, at=at, partition=rng.randrange(2), **more))

    for step in range(1, 1200):
        # Clocks tie and run backwards.
        lsn, at, key = step * 10, step // 2 * 20 - rng.choice([0, 0, 0, 3000]) + 5000, rng.randrange(KEYS)
        old, free = database.rows.get(key), rng.randrange(KEYS)
        row = {"v": rng.choice(["a", "b", None]), "n": step, "body": rng.choice(["long", "longer", None])}
        if truncate and step == 400:
            send("t", None, lsn)
            for each in list(database.rows):
                database.set(each, None, at)
        elif old and rng.random() < 0.2:
            send("d", {"id": key}, lsn)
            records.append(Record(None, {"id": key}))
            database.set(key, None, at)
            if toast and free not in database.rows and free != key and rng.random() < 0.7:
                send("c", old | {"id": free, "body": PLACEHOLDER}, lsn, headers={"__debezium.oldkey": {"id": key}})
                database.set(free, old, at)
        else:
            is_unchanged = toast and old and rng.random() < 0.5
            send("u" if old else "c", row | {"id": key} | ({"body": PLACEHOLDER} if is_unchanged else {}), lsn)
            database.set(key, row | ({"body": old["body"]} if is_unchanged else {}), at)
    return database, records


def with_tombstones(records):
    """Each delete is followed by its tombstone. One that came apart from its delete would be a delete of its own."""
    for record in (each for each in records if each.value is not None):
        yield record
        if record.value.get("op") == "d":
            yield Record(None, record.key, record.partition)

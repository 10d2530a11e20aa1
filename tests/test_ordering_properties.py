"""Random changes, cut into batches, reordered and repeated, against a plain-Python model.

Each key has a random life of its own, so one batch carries hundreds of cases.
"""

import itertools
import random

import pytest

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


def deliver(lake, name, records, rng, batches=4):
    """Most records come in order; some come batches late, and some twice."""
    timed = [(index + (rng.random() < 0.2) * rng.uniform(0, len(records)), each) for index, each in enumerate(records)]
    timed += [(index + rng.uniform(0, len(records)), each) for index, each in enumerate(records) if rng.random() < 0.1]
    arrivals = [each for _, each in sorted(timed, key=lambda pair: pair[0])]
    cuts = [0, *sorted(rng.sample(range(len(arrivals) // 10, len(arrivals)), batches - 1)), len(arrivals)]
    for start, end in itertools.pairwise(cuts):
        lake.sync(name, arrivals[start:end])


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


@pytest.mark.parametrize(
    ("seed", "history", "toast", "truncate"),
    [(1, False, False, False), (2, True, True, False), pytest.param(3, True, False, True, marks=pytest.mark.slow)],
)
def test_debezium_changes_give_the_database(lake, seed, history, toast, truncate):
    rng = random.Random(seed)
    database, records = postgres_workload(rng, toast=toast, truncate=truncate)
    kept = {"history": True, "untracked": ["n"]} if history else {}
    columns = {"id": "int", "v": "string", "n": "int", "body": "string"}
    lake.declare("t", columns, key=["id"], source={"format": "debezium"}, partitions=2, **kept)
    deliver(lake, "t", records, rng)
    database.assert_equals(lake, "t", ["v", "n", "body"], history)
    assert lake.assert_sound("t").keys() == {"applied", "superseded", "duplicate", "marker"}


def test_partial_upserts_in_the_order_of_a_column(lake):
    rng, database, records = random.Random(4), Database(["a", "b"]), []
    for step in range(1, 1200):
        key = rng.randrange(KEYS)
        told = {name: rng.choice([1, 2, None]) for name in "ab" if rng.random() < 0.6}
        is_delete = rng.random() < 0.15
        records.append(Record({"id": key, "at": START + step, "gone": is_delete} | told, partition=rng.randrange(2)))
        database.set(key, None if is_delete else database.rows.get(key, {"a": None, "b": None}) | told, step)
    columns = {"id": "int", "at": {"type": "timestamp", "unit": "millis"}, "a": "int", "b": "int"}
    keys = {"order_by": ["at"], "updates": "partial", "delete_when": "gone", "history": True, "untracked": ["at"]}
    lake.declare("t", columns, key=["id"], partitions=2, **keys)
    deliver(lake, "t", records, rng, batches=3)
    database.assert_equals(lake, "t", ["a", "b"], has_history=True)
    lake.assert_sound("t")

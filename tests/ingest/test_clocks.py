"""A clock that steps back changes no order that an offset or a log position gives."""

import itertools
import random

import pytest

from lakehouse_orchestration.writers.store import locked

from debezium_records import START, envelope, mysql, postgres
from lake import Record

COLUMNS = {"id": "int", "v": "string"}
SWEEPING = {"format": "debezium", "resnapshot": "sweep"}


def row(key, value=None):
    return {"id": key, "v": value}


def snapshot(rows, lsn, sent, partitions=1, **more):
    marks = ["true"] * (len(rows) - 1) + ["last"]
    return [
        postgres("r", row(key, value), lsn, sent=sent + number, snapshot=mark, partition=key % partitions, **more)
        for number, ((key, value), mark) in enumerate(zip(rows.items(), marks, strict=True))
    ]


BEFORE = [*snapshot({1: "a", 2: "a", 3: "a", 4: "a"}, 100, 9000), postgres("u", row(1, "b"), 500, sent=9500)]


@pytest.mark.parametrize("lsn", [600, 50], ids=["the log goes on", "the database was restored"])
def test_a_snapshot_by_a_clock_that_was_set_back_wins_with_all_that_follows_it(lake, lsn):
    lake.declare("t", COLUMNS, key=["id"], source=SWEEPING, history=True)
    lake.sync("t", BEFORE)
    lake.sync("t", snapshot({1: "c", 2: "c", 3: "c"}, lsn, 1000))
    lake.sync("t", [postgres("u", row(2, "d"), lsn + 10, sent=1100), postgres("d", row(3), lsn + 20, sent=1200)])
    for _ in range(2):
        assert lake.rows("t", "id", "v") == [(1, "c"), (2, "d")]
        assert lake.rows("t_history", "id", "v", "_is_current")[1:3] == [(1, "b", False), (1, "c", True)]
        lake.assert_sound("t")
        lake.run("backfill", "t", "--full")


def test_changes_that_are_sent_again_after_a_snapshot_still_lose_to_it(lake):
    lake.declare("t", COLUMNS, key=["id"], source={"format": "debezium"})
    lake.sync("t", [*BEFORE, *snapshot({1: "c", 2: "c"}, 600, 1000)])
    lake.sync("t", BEFORE)
    assert lake.rows("t", "id", "v") == [(1, "c"), (2, "c"), (3, "a"), (4, "a")]
    lake.assert_sound("t")


def test_a_note_with_no_marks_gets_them_from_the_journal(lake):
    lake.declare("t", COLUMNS, key=["id"], source={"format": "debezium"})
    lake.sync("t", BEFORE)
    with locked(lake.engine, "t") as store:
        stored = store.progress.seen.snapshots[0]
        kept = stored.model_dump(include={"position", "started", "topics", "ended", "complete", "swept"})
        store.progress.seen.snapshots = [type(stored).model_validate(kept)]
        store.save_progress()
    lake.assert_sound("t")
    lake.sync("t", [postgres("u", row(2, "b"), 510, sent=10), postgres("d", row(3), 520, sent=20)])
    assert lake.rows("t", "id", "v") == [(1, "b"), (2, "b"), (4, "a")]
    lake.assert_sound("t")


def _history_with_clock_steps(rng):
    """The last partition has a key only between snapshots, and so none of their rows."""
    rows, records, lsn, clock = dict.fromkeys((0, 1, 3, 4, 6, 7), "first"), [], 1000, 900_000

    def stream(operation, key):
        nonlocal lsn, clock
        lsn, clock = lsn + 10, clock + 10
        rows.pop(key) if operation == "d" else rows.update({key: str(lsn)})
        records.append(postgres(operation, row(key, rows.get(key)), lsn, sent=clock, partition=key % 3))

    for _ in range(3):
        lsn += 10
        records += snapshot(rows, lsn, clock, partitions=3)
        stream("c", 2)
        for _ in range(12):
            clock -= rng.choice([0, 0, 0, 5000])
            key = rng.choice([0, 1, 2, 3, 4, 6, 7, 9, 10])
            stream("d" if key > 2 and key in rows and rng.random() < 0.3 else "u", key)
        # While the connector is down, its clock is set back, and changes go unseen.
        final, clock = dict(rows), clock - 50_000
        rows = {key: "unseen" for key in rows if key != 2}
    return final, records


def test_neither_batches_nor_the_interleaving_of_partitions_change_the_result(lake):
    rng, stored = random.Random(7), []
    final, records = _history_with_clock_steps(rng)
    for name, batches in (("one", 1), ("few", 3), ("many", 9)):
        partitions = [iter([record for record in records if record.partition == number]) for number in range(3)]
        turns = [record.partition for record in records]
        turns = sorted(turns, reverse=True) if name == "few" else rng.sample(turns, len(turns))
        arrivals = [next(partitions[turn]) for turn in turns]
        lake.declare(name, COLUMNS, key=["id"], source=SWEEPING, partitions=3, history=True)
        for start, end in itertools.pairwise([0, *sorted(rng.sample(range(1, len(turns)), batches - 1)), None]):
            lake.sync(name, arrivals[start:end])
        assert lake.rows(name, "id", "v") == sorted(final.items())
        lake.assert_sound(name)
        stored.append(lake.rows(f"{name}_history", "id", "v", "_valid_from", "_valid_to"))
    assert stored[0] == stored[1] == stored[2]


def test_a_change_after_an_incremental_row_wins_though_its_clock_is_behind(lake):
    lake.declare("t", COLUMNS, key=["id"], source={"format": "debezium"})

    def read(key, sent):
        source = {"connector": "mysql", "snapshot": "incremental"}
        return Record(envelope("r", row(key, "read"), source, sent), {"id": key})

    lake.sync("t", [read(1, 900), mysql("u", row(2, "streamed"), "bin.1", 10, sent=900)])
    lake.sync("t", [mysql("u", row(1, "streamed"), "bin.1", 20, sent=10), read(2, 20)])
    assert lake.rows("t", "id", "v") == [(1, "streamed"), (2, "read")]
    lake.assert_sound("t")


@pytest.mark.parametrize("times", [(1000, 1001), (9500, 1001)], ids=["is behind", "steps back later"])
def test_a_new_servers_binlog_wins_whatever_its_clock(lake, times):
    lake.declare("t", COLUMNS, key=["id"], source={"format": "debezium"})
    old = [mysql("c", row(key, "old"), "bin.000900", key, server_id=1, ts_ms=START + 9000) for key in (1, 2)]
    lake.sync("t", old)
    for key, time in enumerate(times, 1):
        lake.sync("t", [mysql("u", row(key, "new"), "bin.000003", key, server_id=2, ts_ms=START + time)])
    lake.sync("t", old)
    assert lake.rows("t", "v") == ["new", "new"]
    lake.assert_sound("t")

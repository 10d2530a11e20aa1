"""Random changes, cut into batches, reordered and repeated, against a plain-Python model."""

import itertools
import random

import pytest

from debezium_records import START
from lake import Record
from source_database import KEYS, Database, postgres_workload, with_tombstones


def deliver(lake, name, records, rng, batches=4):
    """Most records come in order; some come batches late, and some twice."""
    timed = [(index + (rng.random() < 0.2) * rng.uniform(0, len(records)), each) for index, each in enumerate(records)]
    timed += [(index + rng.uniform(0, len(records)), each) for index, each in enumerate(records) if rng.random() < 0.1]
    arrivals = list(with_tombstones(each for _, each in sorted(timed, key=lambda pair: pair[0])))
    cuts = [0, *sorted(rng.sample(range(len(arrivals) // 10, len(arrivals)), batches - 1)), len(arrivals)]
    for start, end in itertools.pairwise(cuts):
        lake.sync(name, arrivals[start:end])


@pytest.mark.parametrize(
    ("seed", "history", "toast", "truncate"),
    [(1, False, False, False), (2, True, True, False), (3, True, False, True)],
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

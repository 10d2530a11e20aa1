"""Whole tables, a range of keys at a time."""

import json
import random

import pyarrow
import pytest
from deltalake import write_deltalake

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.storage import spill
from lakehouse_orchestration.tables import key_slices
from lakehouse_orchestration.tables.stored import StoredTable


def stored(lake, files, kind):
    for keys in files:
        rows = pyarrow.table({"a": pyarrow.array(keys, kind), "b": range(len(keys))})
        write_deltalake(lake.root / "rows", rows, mode="append")
    return StoredTable(lake.engine, lake.root / "rows")


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(key_slices, "SLICE_BYTES", 2000)


@pytest.mark.parametrize("key", [["a"], ["a", "b"]])
@pytest.mark.parametrize(
    ("kind", "written"), [("int64", int), ("string", lambda number: f"é{number}"), ("double", float)]
)
def test_each_row_is_in_one_slice_and_the_slices_are_in_key_order(lake, key, kind, written):
    rng = random.Random(1)
    files = [[written(rng.randrange(low, low + 40)) for _ in range(200)] for low in rng.sample(range(-100, 100), 6)]
    files[2][:150] = [None] * 150

    def keys_in(rows):
        return sorted((row["a"] is not None, *(row[name] for name in key)) for row in rows)

    slices = [keys_in(rows.to_pylist()) for rows in key_slices.slices_of(stored(lake, files, kind), key)]
    expected = keys_in({"a": value, "b": place} for keys in files for place, value in enumerate(keys))
    assert len(slices) > 5 and [each for own in slices for each in own] == expected
    assert sum(len(set(own)) for own in slices) == len(set(expected))


def test_a_table_in_key_order_is_not_spilled(lake, monkeypatch):
    table = stored(lake, [range(low, low + 100) for low in range(0, 2000, 100)], "int64")
    monkeypatch.setattr(spill, "_MAX_HELD_BYTES", 6000)
    monkeypatch.setattr(pyarrow.ipc, "new_stream", lambda *_: pytest.fail("it wrote to the disk"))
    assert sum(map(len, key_slices.slices_of(table, ["a"]))) == 2000


def test_a_file_with_keys_below_its_statistics_is_an_error_and_not_left_out(lake):
    stored(lake, [range(500), range(500)], "int64")
    commit = lake.root / "rows" / "_delta_log" / f"{1:020}.json"
    actions = list(map(json.loads, commit.read_text().splitlines()))
    for added in (each["add"] for each in actions if "add" in each):
        added["stats"] = json.dumps(json.loads(added["stats"]) | {"minValues": {"a": 499}})
    commit.write_text("\n".join(map(json.dumps, actions)))
    lake.engine.logs.clear()
    with pytest.raises(LakehouseError, match="a key below the minimum"):
        list(key_slices.slices_of(StoredTable(lake.engine, lake.root / "rows"), ["a"]))

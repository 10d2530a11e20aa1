"""What the release of format 1 stored for the same records: rows, positions, reasons, history and change feed."""

import json
import lzma
import os
import pathlib

import pytest

from released_cases import CASES, START, case, registry, released, stored


def load(lake, name):
    keys, batches = case(name)
    with registry() as url:
        lake.configure(schema_registry={"url": url})
        lake.declare("t", partitions=2, **keys)
        for batch in batches:
            if isinstance(batch, str):
                (lake.root / "a.csv").write_text(batch)
                os.utime(lake.root / "a.csv", (START // 1000,) * 2)
            lake.sync("t", () if isinstance(batch, str) else batch)
        if "RECORD_RELEASED" not in os.environ:
            lake.assert_sound("t")
    return stored(lake)


@pytest.mark.parametrize("name", CASES)
def test_the_same_is_stored_as_by_the_release(lake, name):
    found = load(lake, name)
    if folder := os.environ.get("RECORD_RELEASED"):
        pathlib.Path(folder, f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(found).encode()))
    else:
        assert found == released(name)


@pytest.mark.slow
@pytest.mark.parametrize("any_engine", ["in turns"], indirect=True)
@pytest.mark.parametrize("name", ["toast_and_moves", "kafka_order", "append_only", "capture_types"])
def test_the_same_is_stored_with_spark_and_this_process_taking_turns(lake, any_engine, name):
    assert load(lake, name) == released(name)

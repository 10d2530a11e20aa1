"""What the release of format 1 stored for the same records: rows, positions, reasons, history and change feed."""

import json
import lzma
import os
import pathlib
import re

import pytest

from lake import as_bytes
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


def comparable(layers, name):
    """Less what has changed on purpose: a number in a string column, and the advice for a number in a date."""
    if not name.startswith("mutated"):
        return layers
    values = (as_bytes(record.value) or b"" for record in case(name)[1][0])
    respelled = {offset for offset, value in enumerate(values) if re.search(rb'"text": ?-?\d', value)}

    def is_kept(row):
        return (row["offset"] if "offset" in row else row["_position"]["offset"]) not in respelled

    def without_advice(line):
        return re.sub('(fit date: a number needs)[^"]*', r"\1", line)

    return {
        layer: sorted(without_advice(line) for line in lines if is_kept(json.loads(line)))
        for layer, lines in layers.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_the_same_is_stored_as_by_the_release(lake, name):
    found = load(lake, name)
    if folder := os.environ.get("RECORD_RELEASED"):
        pathlib.Path(folder, f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(found).encode()))
    else:
        assert comparable(found, name) == comparable(released(name), name)


@pytest.mark.slow
@pytest.mark.parametrize("any_engine", ["in turns"], indirect=True)
@pytest.mark.parametrize("name", ["toast_and_moves", "kafka_order", "append_only", "capture_types"])
def test_the_same_is_stored_with_spark_and_this_process_taking_turns(lake, any_engine, name):
    assert load(lake, name) == released(name)

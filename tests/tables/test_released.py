"""What the release of format 1 stored for the same records: rows, positions, reasons, history and change feed."""

import json
import lzma
import os
import pathlib
import re

import pytest

from folders import TESTS
from released_cases import CASES, START, case, registry, stored

RELEASED = TESTS / "released"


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


def released(name):
    return corrected(json.loads(lzma.decompress((RELEASED / f"{name}.json.xz").read_bytes())), name)


def corrected(layers, name):
    """With what has been put right since: two kinds of position, and the advice for an infinite time."""
    corrections = {
        # A binlog's `row` starts again in each event, so it no longer orders.
        "mysql_key_changes": (r'("source": \[1, \d+, \d+), 0\]', rf"\1, {2**63 - 1}]"),
        # The rows of the incremental snapshot come before the next commit.
        "capture": (r'("source": \[1, 22308992), 22308992\]', r"\1, 0]"),
    }
    advice = "to store infinity as the year 1 or 9999, add 'infinity: clamp'"
    old, new = corrections.get(name, (r'("detail": "infinity".*: )a number needs[^"]*', rf"\1{advice}"))
    return {layer: sorted(re.sub(old, new, line) for line in lines) for layer, lines in layers.items()}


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

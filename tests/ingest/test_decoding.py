"""No record, however damaged, fails a batch. `core/test_values.py` has what each value becomes."""

import random

import pytest

from mutations import COLUMNS, fuzzed_records


@pytest.mark.parametrize(
    ("record_format", "count"), [("plain", 25_000), ("debezium", 20_000), ("debezium-flat", 6_000)]
)
def test_mutated_records_never_fail_a_batch(lake, record_format, count):
    lake.declare("t", COLUMNS, key=["id"], source={"format": record_format})
    outcomes = lake.sync("t", list(fuzzed_records(record_format, count, random.Random(count)))).outcomes
    assert outcomes.total() == lake.store("t")["bronze"].log.rows == count
    assert len(lake.reasons("t")) == outcomes["held"] > count / 10 < outcomes["upsert"]
    lake.assert_sound("t")


def test_a_record_past_the_size_limit_is_landed_and_quarantined(lake):
    lake.declare("t", COLUMNS, key=["id"])
    lake.sync("t", [b'{"id":2,"text":"' + b"x" * (16 << 20) + b'"}', {"id": 1}])
    assert (lake.rows("t", "id"), lake.reasons("t")) == ([1], {0: "larger than the limit of 16 MiB"})

"""Days are redone from bronze under today's declaration."""

import datetime

import pytest

from lake import Record


def on_day(day, key, n):
    return Record(
        {"id": key, "n": n}, timestamp=int(datetime.datetime(2026, 3, day, 12, tzinfo=datetime.UTC).timestamp() * 1000)
    )


@pytest.mark.slow
def test_a_backfill_names_the_day_that_fails_goes_on_from_there_and_leaves_newer_rows(lake):
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], rules=[{"name": "positive", "sql": "n > 0"}])
    lake.sync(
        "t",
        [on_day(1, 1, -1), on_day(1, 2, -2), on_day(2, 3, 5), on_day(2, 3, 500), on_day(8, 4, 500), on_day(9, 1, 9)],
    )
    offsets, days = lake.store("t").landed.topics, ("--from", "2026-03-01", "--to", "2026-03-03")
    assert lake.run("backfill", "t", *days, "--dry-run").stdout.split()[6:] == [
        "t",
        "2026-03-01",
        "2",
        "t",
        "2026-03-02",
        "2",
    ]

    # Looser for negatives and stricter for large values; it crashes on a 5.
    crashing = {"name": "small", "sql": "n < 100 AND 1 / (n - 5) < 9"}
    lake.redeclare("t", rules=[crashing], source=lake.declared["t"]["source"] | {"batch_records": 2})
    assert "failed at 2026-03-02" in lake.run("backfill", "t", *days, expect=1).stderr
    lake.redeclare("t", rules=[crashing | {"sql": "n < 100"}])
    lake.run("backfill", "t", *days)
    assert lake.rows("t", "id", "n") == [(1, 9), (2, -2), (3, 5), (4, 500)]
    assert (lake.reasons("t"), lake.store("t").landed.topics) == ({3: "rule small"}, offsets)

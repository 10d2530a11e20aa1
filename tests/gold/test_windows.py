"""Windows by event time, and a stream of a user's own."""

import sys

import pytest
from deltalake import DeltaTable

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.gold.windows import windows_of

from folders import ROOT
from lake import Record, wait_for

COMMON = {"time": "at", "watermark": "5m", "by": ["card"], "aggregates": {"n": "count(*)"}}
WINDOWS = {
    "tumbling": COMMON | {"tumbling": "10m"},
    "sliding": COMMON | {"sliding": {"size": "10m", "every": "5m"}},
    "sessions": COMMON | {"session": "4m"},
}


def payments(*minutes):
    return [
        {"id": minute, "card": "a", "at": f"2026-03-01T{minute // 60:02}:{minute % 60:02}:00Z"} for minute in minutes
    ]


def counts(lake, name):
    return {start.hour * 60 + start.minute: n for start, n in lake.rows(name, "window_start", "n", layer="gold")}


@pytest.mark.slow
def test_windows_close_by_the_watermark_count_late_rows_and_are_rebuilt_by_a_backfill(lake):
    lake.declare("t", {"id": "int", "card": "string", "at": "timestamp"}, unique_by=["id"], windows=WINDOWS)
    lake.sync("t", payments(11, 13, 18, 30))
    lake.build_gold()
    assert [counts(lake, name) for name in WINDOWS] == [{10: 3}, {5: 2, 10: 3, 15: 1}, {11: 2, 18: 1}]

    # The watermark is at 25. Minute 22 is in time for some windows, and minute 11 comes for the second time.
    lake.redeclare("t", windows={name: WINDOWS[name] for name in ("sliding", "sessions")})
    lake.produce("t", payments(11, 12, 14, 22, 50))
    with lake.start("stream") as stream:
        try:
            wait_for(lambda: 30 in counts(lake, "sessions") and 30 in counts(lake, "sliding"), 240)
        finally:
            stream.terminate()
        assert stream.communicate(timeout=120) and stream.returncode == 0
    lake.redeclare("t", windows=WINDOWS)
    assert "2 rows came after their window had closed" in lake.run("sync").stderr
    assert counts(lake, "tumbling") == {10: 3, 20: 1, 30: 1}
    assert counts(lake, "sliding") == {5: 2, 10: 3, 15: 1, 20: 1, 25: 1, 30: 1}
    assert counts(lake, "sessions") == {11: 2, 18: 1, 22: 1, 30: 1}
    assert [each.state.late_rows for each in windows_of(lake.engine, lake.project.tables.values())] == [2, 3, 2]

    lake.redeclare("t", windows={"tumbling": WINDOWS["tumbling"]})
    lake.run("backfill", "t", "--full")
    assert counts(lake, "tumbling") == {10: 5, 20: 1, 30: 1}
    lake.redeclare("t", key=["id"], unique_by=[])
    with pytest.raises(UsageError, match="needs an append-only table"):
        _ = lake.project


def test_the_example_follows_a_change_feed_and_vacuum_waits_for_it(lake):
    lake.configure(upkeep={"retention": "0s"})
    lake.declare("t", {"id": "int"}, key=["id"], change_feed=True)
    example = [sys.executable, str(ROOT / "examples" / "follow_changes.py")]

    def follow():
        ran = lake.start("silver.t", "deleted", command=example)
        output = ran.communicate(timeout=240)[0]
        assert ran.returncode == 0, output
        return DeltaTable(lake.root / "deleted").to_pyarrow_table()["id"].to_pylist()

    lake.sync("t", [{"id": 1}, {"id": 2}])
    assert follow() == []
    lake.sync("t", [Record(None, {"id": 1})])
    assert "kept: the stream deleted_rows still needs" in lake.run("maintain", "silver.t").stdout
    assert follow() == [1]
    assert "silver.t: vacuum" in lake.run("maintain", "silver.t").stdout
    assert not list((lake.project.storage / "silver" / "t").glob("_change_data/*.parquet"))

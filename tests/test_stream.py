"""`lakehouse stream` beside a sync."""

import dagster as dg

from lakehouse_orchestration.orchestration.launching import instance_of

from lake import wait_for


def test_a_stream_follows_its_topic_reports_to_dagster_and_finishes_its_batch_on_sigterm(lake):
    lake.declare("t", {"id": "int"}, key=["id"])
    lake.produce("t", [{"id": 1}])
    with lake.start("stream") as stream:
        try:
            wait_for(lambda: lake.store("t").has("silver") and lake.rows("t", "id") == [1])
            lake.sync("t", [{"id": 2}])
            lake.produce("t", [{"id": 3}])
            wait_for(lambda: lake.rows("t", "offset", layer="bronze") == [0, 1, 2])
        finally:
            stream.terminate()
        output = stream.communicate(timeout=120)[0]
    assert (stream.returncode, lake.rows("t", "id")) == (0, [1, 2, 3]), output
    with instance_of(lake.project) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(["silver", "t"]))
    assert event.asset_materialization.metadata["dagster/row_count"].value == 3

"""The definitions, and what the sensor decides."""

import dagster as dg
import pytest

from lakehouse_orchestration import build_definitions
from lakehouse_orchestration.orchestration.events import check_fields
from lakehouse_orchestration.orchestration.resources import PROCESS_TAG, LakehouseSpark, this_process
from lakehouse_orchestration.quality.results import CheckResult

from lake import Lake


def test_one_declaration_gives_assets_checks_a_sensor_and_a_job_with_no_server(tmp_path):
    project = Lake(tmp_path, {})
    project.declare(
        "t", {"id": "int"}, key=["id"], history=True, source={"topic": "db.t"}, rules=[{"name": "r", "sql": "id > 0"}]
    )
    project.redeclare("t", owners="data team")
    definitions = build_definitions(tmp_path)
    dg.Definitions.validate_loadable(definitions)
    graph = definitions.resolve_asset_graph()
    assert {
        node.key.to_user_string(): (node.group_name, [key.to_user_string() for key in node.parent_keys])
        for node in graph.asset_nodes
    } == {
        "kafka/db_t": ("sources", []),
        "bronze/t": ("bronze", ["kafka/db_t"]),
        "silver/t": ("silver", ["bronze/t"]),
        "silver/t_history": ("silver", ["bronze/t"]),
        "quarantine/t": ("quarantine", ["bronze/t"]),
        "days/t": ("days", ["silver/t"]),
    }
    assert {"rule_r", "key_unique", "freshness", "verify", "not_blocked"} <= {
        key.name for key in graph.asset_check_keys
    }
    own = [node for node in graph.asset_nodes if node.group_name != "sources"]
    assert all(node.description and node.kinds and node.owners == ["team:data_team"] for node in own)
    assert all("dagster/column_schema" in node.metadata for node in own if node.group_name != "days")
    assert {"rewind_table", "replay_quarantine", "maintain", "verify"} < {
        job.name for job in definitions.resolve_all_job_defs()
    }
    assert definitions.resolve_sensor_def("t_sensor").default_status == dg.DefaultSensorStatus.RUNNING
    assert not project.project.runtime.exists()


def test_a_failed_check_shows_each_sample_as_text(tmp_path):
    result = CheckResult(name="r", passed=False, message="", samples=[{"id": 1}, {"id": "[a](b)|"}])
    assert check_fields(Lake(tmp_path, {}).project, "t", result)["metadata"]["rows"].value.splitlines()[2:] == [
        "| 1 |",
        r"| \[a\]\(b\)\| |",
    ]


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as made:
        yield made


def test_the_sensor_waits_for_an_active_run_backs_off_and_stops(lake, instance):
    lake.configure(sensors={"retries": 1, "backoff": "5m"})
    lake.declare("t", {"id": "int"})
    lake.produce("t", [{"id": 1}])
    definitions = build_definitions(lake.root)

    def tick():
        return definitions.resolve_sensor_def("t_sensor").evaluate_tick(
            dg.build_sensor_context(instance, definitions=definitions)
        )

    def started(tags):
        return instance.add_run(dg.DagsterRun("sync_t", status=dg.DagsterRunStatus.STARTED, tags=tags))

    first = tick()
    assert len(first.run_requests) == 1 and first.asset_events[0].metadata["unread"].value == 1
    run = started(this_process())
    assert tick().skip_message == "A run is active."
    instance.add_run_tags(run.run_id, {PROCESS_TAG: this_process()[PROCESS_TAG].replace("-", "0000000-", 1)})
    assert "trying again in" in tick().skip_message
    instance.report_run_failed(started({}))
    assert "Stopped after 2 failed runs" in tick().skip_message
    lake.redeclare("t", description="A change to the files starts it again.")
    assert len(tick().run_requests) == 1


@pytest.mark.xdist_group("catalog")
def test_a_run_reports_its_work_and_users_assets_share_the_engine(lake, instance):
    lake.configure(spark=lake.settings["spark"] | {"ui_url": "http://127.0.0.1:4040"})
    lake.declare("t", {"id": "int"}, key=["id"], rules=[{"name": "small", "sql": "id < 2", "on_fail": "warn"}])
    lake.produce("t", [{"id": 1}, {"id": 2}])

    @dg.asset(deps=[["silver", "t"]])
    def own(lakehouse_spark: LakehouseSpark) -> dg.MaterializeResult:
        return dg.MaterializeResult(metadata={"rows": lakehouse_spark.spark_session.table("silver.t").count()})

    definitions = dg.Definitions.merge(
        build_definitions(lake.root), dg.Definitions(assets=[own], jobs=[dg.define_asset_job("mine", [own])])
    )
    results = [
        definitions.resolve_job_def(name).execute_in_process(instance=instance)
        for name in ("sync_t", "mine", "table_checks", "verify")
    ]
    made = {
        event.asset_key.to_user_string(): event.materialization.metadata
        for result in results
        for event in result.get_asset_materialization_events()
    }
    silver = {name: value.value for name, value in made["silver/t"].items()}
    assert (silver["rows_inserted"], silver["rows_updated"], silver["rows_deleted"]) == (2, 0, 0)
    assert (silver["offsets"], silver["delta_version"]) == ({f"{lake.topic('t')}[0]": "0-1"}, lake.delta("t").version())
    assert (silver["dagster/column_schema"].columns[0].name, silver["spark_ui"]) == ("id", "http://127.0.0.1:4040")
    assert made["own"]["rows"].value == 2
    checks = {check.check_name: check.passed for result in results for check in result.get_asset_check_evaluations()}
    assert checks.keys() >= {"key_unique", "verify", "small_files", "deleted_rows", "delta_log"} and [
        name for name, passed in checks.items() if not passed
    ] == ["rule_small"]

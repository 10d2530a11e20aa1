"""The real Dagster daemon, as `lakehouse up` starts it."""

import time

import pytest

from lakehouse_orchestration.orchestration.ui_server import ask

from lake import wait_for

RUNS = "{runsOrError {... on Runs {results {jobName status}}}}"
TICK = """{sensorOrError(sensorSelector: {repositoryName: "__repository__", repositoryLocationName: "lakehouse",
    sensorName: "t_sensor"}) {... on Sensor {sensorState {ticks(limit: 1) {skipReason}}}}}"""


@pytest.mark.slow
def test_the_sensor_turns_new_records_into_a_merge_and_goes_quiet(lake):
    lake.configure(
        schedules=dict.fromkeys(("table_checks", "verify", "optimize", "vacuum", "backup_logs"), "0 0 29 2 *")
    )
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"])
    lake.sync("t", [{"id": 1, "n": 1}])
    try:
        port = int(lake.run("up").stdout.split()[2].rpartition(":")[2])

        def is_quiet():
            ticks = ask(port, TICK)["sensorOrError"].get("sensorState", {}).get("ticks")
            return ticks == [{"skipReason": "Up to date."}]

        wait_for(is_quiet)
        # A rule that is added while the daemon runs takes effect with no restart.
        lake.redeclare("t", rules=[{"name": "positive", "sql": "n > 0"}])
        lake.produce("t", [{"id": 1, "n": 2}, {"id": 2, "n": -1}])
        wait_for(lambda: lake.rows("t", "id", "n") == [(1, 2)])
        assert "MERGE" in [commit["operation"] for commit in lake.delta("t").history()]
        runs = wait_for(
            lambda: (
                is_quiet()
                and all(run["status"] == "SUCCESS" for run in ask(port, RUNS)["runsOrError"]["results"])
                and ask(port, RUNS)
            )
        )
        time.sleep(11)
        assert ask(port, RUNS) == runs
    finally:
        assert lake.run("down").stdout == "Stopped Dagster.\n"
    assert ask(port, RUNS) is None

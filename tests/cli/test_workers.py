"""`sync` and `verify` as processes of their own, whose work is done by a child."""

import json
import signal
import subprocess
import sys

import dagster as dg
import psutil
import pytest

from lakehouse_orchestration.orchestration.runs import instance_of
from lakehouse_orchestration.writers.store import locked

from lake import wait_for


def ended(command):
    said = command.communicate(timeout=120)[0]
    assert "Traceback" not in said, said
    return command.returncode, said


def test_the_run_reports_what_the_child_did_and_its_error(lake):
    lake.declare("t", {"id": "int"}, key=["id"], rules=[{"name": "small", "sql": "id < 5", "on_fail": "block"}])
    lake.produce("t", [{"id": 1}])
    code, said = ended(lake.start("sync"))
    assert code == 0 and said.count("t: landed 1 record in bronze") == 1, said
    assert "silver.t: 1 inserted, 0 updated, 0 deleted, 0 quarantined; 1 row\n" in said
    with instance_of(lake.project) as instance:
        made = instance.get_latest_materialization_event(dg.AssetKey(["silver", "t"])).asset_materialization
    assert (made.metadata["engine"].value, made.metadata["rows_inserted"].value) == ("local", 1)

    code, said = ended(lake.start("verify"))
    assert code == 0 and said.split()[-1] == "ok", said

    lake.produce("t", [{"id": 7}])
    code, said = ended(lake.start("sync"))
    assert code == 1 and "t is blocked: a batch of 1 record failed" in said, said


def test_the_childs_warning_is_shown_once_and_is_in_the_run(lake):
    lake.declare("t", {"id": "int"}, partitions=0)
    code, said = ended(lake.start("sync"))
    assert code == 0 and said.count("does not exist yet") == 1, said
    with instance_of(lake.project) as instance:
        (run,) = instance.get_runs()
        assert sum("does not exist yet" in each.user_message for each in instance.all_logs(run.run_id)) == 1


def test_what_the_second_child_finds_in_kafka_is_in_each_tables_report(lake):
    for name in ("a", "b"):
        lake.declare(name, {"id": "int"}, key=["id"])
        lake.sync(name, [{"id": key} for key in range(3)])
    lake.delta("b", "bronze").delete('"offset" = 1')
    command = lake.start("verify", "--json", stderr=subprocess.DEVNULL)
    tables = json.loads(ended(command)[1])["tables"]
    assert tables["a"]["passed"] and command.returncode == 1
    assert [
        each["samples"][0]["offset"] for each in tables["b"]["damage"] if each["what"].startswith("Kafka has records")
    ] == [1]


@pytest.mark.parametrize("command", ["sync", "verify"])
def test_the_command_imports_no_ingest_code_and_its_child_no_pandas(lake, command):
    """Either import would delay every run of the command."""
    lake.declare("t", {"id": "int"}, key=["id"], rules=[{"name": "small", "sql": "id < 5"}])
    lake.sync("t", [{"id": 1}])
    lake.produce("t", [{"id": 2}])
    script = (
        "import os, sys; from lakehouse_orchestration.cli.main import main; own = os.getpid(); "
        "sys.addaudithook(lambda event, given: event == 'import' and os.write(1, "
        "f'\\n{os.getpid() == own}:{given[0]}\\n'.encode())); main()"
    )
    arguments = [sys.executable, "-c", script, "--project", lake.root, command]
    loaded = set(subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split())
    assert {"True:dagster", "False:pyarrow"} <= loaded
    assert {"True:pyarrow", "False:dagster", "False:pandas.core"}.isdisjoint(loaded)


@pytest.mark.parametrize("victim", ["command", "child"])
def test_either_process_can_be_killed(lake, victim):
    lake.declare("t", {"id": "int"})
    lake.produce("t", [{"id": 1}])
    # The child waits for this lock, so it is still there to be killed.
    with locked(lake.engine, "t"):
        command = lake.start("sync")
        parent = psutil.Process(command.pid)

        def forks():
            return [each for each in parent.children() if each.num_threads() > 1]

        wait_for(forks)
        (parent if victim == "command" else forks()[0]).kill()
        # It returns only once both have closed their output.
        code, said = ended(command)
    assert code == -signal.SIGKILL if victim == "command" else (code == 1 and "has been killed" in said), said
    assert lake.sync("t").outcomes == {"upsert": 1}

"""Metrics, the webhook and the audit table, around real runs."""

import contextlib
import http.server
import json
import socket
import threading

import dagster as dg
import pytest
from prometheus_client.parser import text_string_to_metric_families

from lakehouse_orchestration.monitoring.metrics import METRICS
from lakehouse_orchestration.operations.querying import without_values
from lakehouse_orchestration.orchestration.build import build_definitions
from lakehouse_orchestration.orchestration.ui_server import ask
from lakehouse_orchestration.spark.servers import free_port, listens

from lake import Record, page, wait_for


@pytest.fixture
def webhook():
    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.calls += [] if server.is_down else [body]
            self.send_response(503 if server.is_down else 204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.is_down, server.url = [], False, f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def tick(lake):
    with dg.DagsterInstance.ephemeral() as instance:
        build_definitions(lake.root).resolve_sensor_def("monitoring")(dg.build_sensor_context(instance=instance))


@pytest.mark.xdist_group("catalog")
def test_each_trouble_is_told_once_all_is_measured_and_each_action_is_on_record(lake, servers, webhook, monkeypatch):
    def told():
        calls, webhook.calls = webhook.calls, []
        return [(call["kind"], call["subject"]) for call in calls]

    monkeypatch.setenv("LAKEHOUSE_USER", "ana")
    port = free_port()
    # Nothing listens for the metastore or for Datadog yet, and neither fails a run.
    monitoring = {"webhook": webhook.url, "dogstatsd": free_port(), "prometheus": port}
    lake.configure(monitoring=monitoring, catalog={"uri": f"thrift://127.0.0.1:{free_port()}"})
    lake.configure(spark=lake.settings["spark"] | {"ui_url": servers[1]})
    rules = [{"name": "positive", "sql": "n > 0"}, {"name": "small", "sql": "10 / (n - 5) < 9", "on_fail": "block"}]
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], rules=rules)
    lake.produce("t", [Record({"id": 1, "n": 1}, timestamp=1000), {"id": 2, "n": -1}])
    webhook.is_down = True
    tick(lake)
    webhook.is_down = False
    tick(lake)
    tick(lake)
    assert told() == [("lag", "t")]
    assert "The catalog is behind" in lake.run("sync").stderr

    lake.produce("t", [{"id": 3, "n": 5}, {"id": 4, "n": 6}])
    lake.run("sync", expect=1)
    lake.run("sync", expect=1)
    assert "sync_t failed. See the run" in webhook.calls[0]["text"] and told() == [("run_failed", "sync_t")]
    lake.redeclare("t", rules=[rules[0], rules[1] | {"sql": "n < 6"}])
    lake.run("sync", expect=1)
    tick(lake)
    assert told() == [("table_blocked", "t")]

    with socket.socket(type=socket.SOCK_DGRAM) as agent:
        agent.bind(("127.0.0.1", monitoring["dogstatsd"]))
        agent.settimeout(1)
        monitor, sent = lake.start("monitor"), []
        try:
            text = wait_for(lambda: listens(port) and page(f"http://127.0.0.1:{port}/metrics"))
        finally:
            monitor.kill()
        with contextlib.suppress(TimeoutError):
            while True:
                sent += agent.recv(9000).decode().split()
    assert "lakehouse.rows:1.0|g|#table:t,layer:silver,environment:default" in sent
    found = {
        family.name.removeprefix("lakehouse_"): family.samples[0].value
        for family in text_string_to_metric_families(text)
    }
    of_mirrors = {"connector_up", "slot_bytes", "waiting_topics"}
    assert (
        found.keys()
        == METRICS.keys() - of_mirrors
        == {line.partition(":")[0].removeprefix("lakehouse.") for line in sent}
    )
    exact = {"stopped": 1, "quarantined_share": 0.5, "waiting": 2, "batch_records": 2, "failed_jobs": 1}
    assert {name: found[name] for name in exact} == exact
    assert all(found[name] > 0 for name in ("failed_checks", "batch_seconds", "log_bytes", "spark_shuffle_write_bytes"))
    assert told() == []

    lake.run("accept", "t")
    lake.run("sync")
    assert not list((lake.project.state / "alerts").glob("[rt]*"))
    lake.run("sql", "SELECT * FROM silver.t WHERE n = 314159")
    events = lake.query("SELECT who, action, target, outcome, detail, run_id FROM audit.events ORDER BY at")
    assert [(each["action"], each["outcome"]) for each in events] == [
        *(("sync", outcome) for outcome in ("succeeded", "failed", "failed", "failed")),
        *((action, "succeeded") for action in ("accept", "sync", "query")),
    ]
    assert {each["who"] for each in events} == {"ana"} and events[0]["run_id"]
    assert [(each["target"], each["detail"]) for each in events[4::2]] == [
        ("t", "2 records that failed rule_small"),
        ("silver.t", "SELECT * FROM silver.t WHERE n = ?"),
    ]
    assert lake.query("SELECT count(*) AS n, count(DISTINCT id) AS ids FROM audit.events") == [{"n": 8, "ids": 8}]


@pytest.mark.parametrize(
    "value", ["'zoe'", '"zoe"', "r'zoe'", "X'7a'", "77.5BD", "-77L", "1 /* zoe */", "1 -- zoe", "(SELECT /*+ zoe */ 1)"]
)
def test_a_query_goes_on_record_without_its_values(value):
    kept = without_values(f"SELECT n FROM silver.t WHERE who = {value}")
    assert kept.startswith("SELECT n FROM silver.t WHERE who =") and "zoe" not in kept and "7" not in kept


@pytest.mark.slow
def test_the_daemon_tells_once_of_runs_that_keep_failing_and_up_serves_metrics(lake, webhook):
    port, never = (
        free_port(),
        dict.fromkeys(("table_checks", "verify", "optimize", "vacuum", "backup_logs"), "0 0 29 2 *"),
    )
    monitoring = {"webhook": webhook.url, "prometheus": port, "interval": "5s"}
    lake.configure(monitoring=monitoring, schedules=never, sensors={"backoff": "1s"})
    lake.declare("t", {"n": "int"}, rules=[{"name": "crashes", "sql": "1 / n > 0"}])
    lake.produce("t", [{"n": 0}])
    try:
        ui = int(lake.run("up").stdout.split()[2].rpartition(":")[2])
        wait_for(lambda: str(ask(ui, "{runsOrError {... on Runs {results {status}}}}")).count("FAILURE") > 2, 300)
        wait_for(lambda: 'lakehouse_failed_jobs{environment="default"} 1.0' in page(f"http://127.0.0.1:{port}/metrics"))
    finally:
        assert lake.run("down").stdout == "Stopped Dagster, the monitor.\n"
    assert [(call["kind"], call["subject"]) for call in webhook.calls] == [("run_failed", "sync_t")]

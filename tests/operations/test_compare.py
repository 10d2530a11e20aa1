"""`compare` against real databases, in which rows are changed behind Debezium's back."""

import contextlib
import json

import pytest

from lakehouse_orchestration.sources.connect_worker import ensure_worker, worker_server

from databases import MariaDb, Postgres
from lake import Lake, wait_for, write_yaml
from relay import Relay
from shop_database import traffic

pytestmark = pytest.mark.services

ROWS = 1_000_000


@contextlib.contextmanager
def mirroring(lake, url, monkeypatch):
    name = f"m{lake.topic('')[:-1]}"
    monkeypatch.setenv("SHOP_URL", url)
    try:
        lake.run("mirror", "SHOP_URL", "--name", name)
        yield name
    finally:
        lake.run("down")


def findings(lake, *arguments, expect=1):
    (table,) = json.loads(lake.run("compare", "--json", *arguments, expect=expect).stdout)["tables"].values()
    return sorted((each["finding"], each["id"], each.get("columns")) for each in table["samples"]), table["message"]


def test_three_rows_among_a_million_are_found_under_live_writes_and_mended(lake, monkeypatch):
    with Postgres() as server:
        server.run(
            "ALTER ROLE reader SUPERUSER",
            "CREATE TABLE t (id int PRIMARY KEY, n int, name text)",
            f"INSERT INTO t SELECT id, 0, 'customer ' || id FROM generate_series(1, {ROWS}) id",
            "ANALYZE t",
        )
        relay = Relay(server.port)
        with mirroring(lake, server.url(), monkeypatch) as name:
            server.run(
                f"ALTER PUBLICATION lakehouse_{name} SET (publish = '')",
                f"UPDATE t SET name = 'x' WHERE id = {ROWS}; DELETE FROM t WHERE id = {ROWS - 1}",
                "INSERT INTO t VALUES (-1, 0, NULL)",
                f"ALTER PUBLICATION lakehouse_{name} SET (publish = 'insert, update, delete, truncate')",
            )
            # Through the relay goes all that `compare` reads, and the connector keeps its direct way.
            monkeypatch.setenv("SHOP_URL", server.url(port=relay.server_address[1]))
            entry = lake.project.settings.mirrors[name]
            direct = {"name": entry.connector.name, "settings": {"database.port": server.port}}
            lake.configure(mirrors={name: {"topics": entry.topics, "database": "${SHOP_URL}", "connector": direct}})
            writes = ["UPDATE t SET n = n + 1 WHERE id = {n}", "DELETE FROM t WHERE id = {n}"]
            writes.append("INSERT INTO t VALUES ({n} + 2000000, 0, '')")
            ((size,),) = server.run("SELECT sum(octet_length(t::text)) FROM t")
            with traffic(server, writes, ROWS - 10, pause=0.01):
                for _ in range(10):
                    relay.answered_bytes = 0
                    found, _ = findings(lake)
                    assert found == [
                        ("changed", str(ROWS), "name"),
                        ("extra", str(ROWS - 1), None),
                        ("missing", "-1", None),
                    ]
                    print(f"read {relay.answered_bytes:,} of {size:,} bytes")
                    assert 0 < relay.answered_bytes < 0.05 * size
                assert findings(lake, "--repair", expect=0)[0] == []
        lake.assert_sound("t")
        query = "SELECT id, name FROM t WHERE id = -1 OR id BETWEEN 999999 AND 1000000 ORDER BY id"
        assert [tuple(row.values()) for row in lake.select("t", query)] == [(-1, None), (ROWS, "x")]


def test_what_is_known_to_differ_is_set_aside_and_a_repair_survives_a_rebuild(lake, monkeypatch):
    own = {"subject": "id", "history": True, "transform": {"sql": {"email": "upper(email)"}}}
    write_yaml(lake.root / "tables" / "t.yaml", own | {"rules": [{"name": "positive", "sql": "n > 0"}]})
    with MariaDb() as server:
        server.run(
            "GRANT ALL ON *.* TO reader",
            "CREATE TABLE t (id varchar(9) PRIMARY KEY, n int, email text)",
            "INSERT INTO t VALUES ('a', 1, 'a'), ('b', 1, 'b'), ('c', 1, 'c'), ('held', -1, 'd'), ('gone', 1, 'e')",
        )
        lake.configure(mirrors={"none": {"topics": "none"}})
        with mirroring(lake, server.url(), monkeypatch):
            lake.run("erase", "--subject", "gone", "--yes")
            hidden = [
                "UPDATE t SET n = 2 WHERE id = 'a'",
                "DELETE FROM t WHERE id = 'b'",
                "INSERT t VALUES ('?', 1, '')",
            ]
            server.run("SET sql_log_bin = 0", *hidden)
            found, message = findings(lake)
            assert found == [("changed", "a", "n"), ("extra", "b", None), ("missing", "?", None)]
            assert all(each in message for each in ("email is set aside", "is quarantined", "to erased people"))
            findings(lake, "--repair", expect=0)
            assert lake.rows("t", "id", "n") == [("?", 1), ("a", 2), ("c", 1)]
            lake.run("backfill", "t", "--full")
            assert lake.rows("t", "id", "n") == [("?", 1), ("a", 2), ("c", 1)]
            server.run("INSERT INTO t VALUES ('b', 5, 'b')")
            findings(lake, expect=0)
        assert ("b", 5) in lake.rows("t", "id", "n")
        lake.assert_sound("t")


def test_a_connect_cluster_gets_no_password_unasked_and_a_failed_connector_is_one_line(lake, tmp_path, monkeypatch):
    with Postgres() as server, Lake(tmp_path / "cluster", lake.settings) as cluster, contextlib.ExitStack() as stack:
        server.run("ALTER ROLE reader SUPERUSER", "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        stack.callback(worker_server(cluster.project, "any").stop)
        lake.configure(connect={"url": ensure_worker(cluster.project, "any", {})})
        name = f"m{lake.topic('')[:-1]}"
        monkeypatch.setenv(f"{name.upper()}_PASSWORD", "")
        said = lake.run("mirror", server.url(), "--name", name, expect=1).stderr.splitlines()[-1]
        assert f"need {name.upper()}_PASSWORD in their environment" in said
        path = lake.root / "lakehouse.yaml"
        path.write_text(path.read_text().replace("connect:\n", "connect:\n  send_secrets: true\n"))
        lake.run("mirror", server.url(), "--name", name)
        assert lake.rows("t", "id") == [1] and not (lake.project.runtime / "connect" / name / "server.json").exists()

        # Kafka refuses this row, which is larger than the worker allows.
        server.run("CREATE TABLE big (id int PRIMARY KEY, v text)")
        lake.run("sync", "big")
        server.run("INSERT INTO big VALUES (1, repeat('x', 40000000))")
        wait_for(lambda: "its connector has failed: The message is" in lake.run("status").stdout, 60)
        said = lake.run("sync", "t", expect=1).stderr
        assert len([line for line in said.splitlines() if line.startswith("error")]) == 1
        assert "producer.override.max.request.size" in said and "column.exclude.list" in said

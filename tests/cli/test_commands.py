"""The commands, on one small project."""

import io
import json
import pathlib
import subprocess

import pytest

from lakehouse_orchestration.spark.servers import free_port

from captured_records import captured
from debezium_records import postgres
from lake import Record

# The engine has one catalog, so the tests that name tables in it take turns.
pytestmark = pytest.mark.xdist_group("catalog")
ROW = {"id": 1, "price": 1.5, "at": "2026-03-01T23:30:00-02:00", "raw": "AAE=", "note": "=1+1"}


@pytest.fixture(scope="module")
def shop(module_lake):
    module_lake.declare(
        "t", {"id": "int", "price": "decimal(6,2)", "at": "timestamp", "raw": "binary", "note": "string"}, key=["id"]
    )
    module_lake.produce("t", [ROW, {"id": 2}])
    assert module_lake.run("sync").stdout == "silver.t: 2 inserted, 0 updated, 0 deleted, 0 quarantined; 2 rows\n"
    return module_lake


def test_sql_writes_each_format_whatever_the_time_zone(shop, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    query = "SELECT id, price, at, to_date(at) AS day, raw, note FROM silver.t ORDER BY id"
    rows, _ = shop.start("sql", query, "--format", "json", stderr=subprocess.PIPE).communicate(timeout=120)
    first, second = map(json.loads, rows.splitlines())
    assert first == ROW | {"price": "1.50", "at": "2026-03-02T01:30:00+00:00", "day": "2026-03-02"}
    assert second == dict.fromkeys(first) | {"id": 2}
    assert (
        shop.run("sql", "SELECT -id AS n, note FROM silver.t WHERE id = 1;", "--format", "csv").stdout
        == "n,note\n-1,'=1+1\n"
    )
    assert shop.run("sql", "SELECT count(*) AS n FROM bronze.t").stdout.split() == ["n", "-", "2"]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM silver.t",
        "/* SELECT */ DROP TABLE silver.t",
        "WITH x AS (SELECT * FROM silver.t) INSERT INTO silver.t SELECT * FROM x",
        "FROM silver.t INSERT INTO silver.t SELECT *",
        "SELECT 1; DELETE FROM silver.t",
        "EXECUTE IMMEDIATE 'DELETE FROM silver.t'",
        "VACUUM silver.t",
        "SELECT * FROM silver.absent",
    ],
)
def test_sql_only_reads(shop, statement):
    version = shop.delta("t").version()
    shop.run("sql", statement, expect=2)
    assert shop.delta("t").version() == version


def test_a_paused_table_waits_and_status_shows_its_lag(shop):
    shop.run("pause", "t")
    shop.produce("t", [Record({"id": 2}, timestamp=1000)])
    assert "paused" in shop.run("sync").stderr
    status = json.loads(shop.run("status", "--json").stdout)["tables"]["t"]
    assert (status["state"], status["unread"], status["rows"]["bronze"]) == ("paused", 1, 2)
    assert status["lag_seconds"] > 1e9
    shop.run("resume", "t")
    assert "1 updated" in shop.run("sync", "t").stdout
    assert "did you mean 't'?" in shop.run("sync", "tt", expect=2).stderr


def test_drop_asks_first(lake, monkeypatch):
    lake.declare("t", {"id": "int"})
    lake.land("t", [{"id": 1}])
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    assert "--yes" in lake.run("drop", "t", expect=2).stderr
    assert "No table" in lake.run("drop", "../bronze", "--yes", expect=2).stderr
    lake.run("drop", "t", "--yes")
    assert list(lake.project.storage.rglob("*.parquet")) == []
    assert lake.land("t").records == 1


def test_add_drafts_working_files_and_marks_what_it_cannot_know(lake):
    topics = {
        "db.typed": captured("mariadb", "with-schema", "ty"),
        "db.bare": [
            postgres("c", {"id": 1, "amount": "BNI=", "made_at": 1767225600000000, "empty": None, "born": 7305}, 10)
        ],
        "db.events": [Record({"user": "a", "Page Name": "${x}", "at": "2026-01-01T00:00:00Z"}, b"a")],
    }
    for name, records in topics.items():
        lake.create_topic(name)
        lake.produce(name, records)
    said = lake.run("add", lake.topic("db.*")).stdout
    assert all(f"CHECK {name}:" in said for name in ("amount", "made_at", "empty", "key"))
    assert "timestamp_ntz, unit: micros" in said and "born: if this is a date, such as 1990-01-01" in said
    assert "bare.yaml:8 is not settled" in lake.run("check").stderr
    tables = lake.project.tables
    assert {name: (table.source.format, table.key) for name, table in tables.items()} == {
        "bare": ("debezium", ["id"]),
        "events": ("plain", []),
        "typed": ("debezium", ["id"]),
    }
    assert [tables["typed"].columns[name].type for name in ("d", "dt6", "ts", "da")] == [
        "decimal(12,2)",
        "timestamp_ntz",
        "timestamp",
        "date",
    ]
    lake.sync("events")
    assert lake.rows("events", "Page_Name") == ["${x}"]


def test_a_log_on_a_full_disk_does_not_end_a_command(lake):
    lake.declare("t", {"id": "int"})
    lake.produce("t", [{"id": 1}])
    with pathlib.Path("/dev/full").open("w") as full:
        assert lake.start("sync", stderr=full).wait() == 0
    assert lake.rows("t", "id") == [1]


def test_check_names_a_remote_engine_that_does_not_answer(lake):
    assert "The engine has Spark 4." in lake.run("check", "--live").stderr
    lake.configure(spark={"remote": f"sc://localhost:{free_port()}"})
    assert "Check spark.remote" in lake.run("check", "--live", expect=1).stderr

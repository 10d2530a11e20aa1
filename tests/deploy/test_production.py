"""The shop as a production runs it: on S3 and a cluster, with a metastore, Trino, and Dagster on PostgreSQL."""

import contextlib
import hmac
import json
import os
import shutil
import types
from unittest import mock

import psycopg
import pytest
from confluent_kafka import KafkaException
from trino.exceptions import TrinoUserError

from chaos.object_store import Seaweed, new_bucket
from chaos.standalone import QUICK_JAVA, cluster
from lakehouse_orchestration.config.production import S3Settings
from lakehouse_orchestration.demo.shop import TOPICS
from lakehouse_orchestration.orchestration.launching import forget_samples
from lakehouse_orchestration.spark.servers import free_port

import production_servers
from databases import Postgres
from folders import ROOT
from lake import Lake, page

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("production")]

ROLES = {
    "analysts": {
        "users": ["ana"],
        "tables": {"*": None, "silver.customers": {"rows": "country = 'DE'", "masks": {"email": "hash", "name": None}}},
    },
    "support": {"users": ["sam"], "tables": ["quarantine.orders", "gold.daily_revenue"]},
}


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("servers"), tmp_path_factory.mktemp("shop")
    for name in ("tables", "dbt_project"):
        shutil.copytree(ROOT / name, root / name)
    with contextlib.ExitStack() as stack:
        s3 = stack.enter_context(Seaweed(tmp_path_factory.mktemp("s3")))
        stack.enter_context(mock.patch.dict(os.environ, AWS_ENDPOINT_URL=s3.url))
        bucket, port, ui = new_bucket(), free_port(), free_port()
        database = f"postgresql://postgres@127.0.0.1:{stack.enter_context(Postgres()).port}/postgres"
        metastore = stack.enter_context(production_servers.metastore(folder, S3Settings()))
        conf = {f"spark.{each}.extraJavaOptions": QUICK_JAVA for each in ("driver", "executor")}
        conf |= {"spark.sql.shuffle.partitions": 2, "spark.databricks.delta.snapshotPartitions": 1}
        conf |= {"spark.executor.memory": "1500m", "spark.ui.port": ui}
        settings = {
            "storage": f"s3://{bucket}/production",
            "kafka": servers[0]["kafka"],
            "spark": {
                "remote": f"sc://localhost:{port}/;token=test-only",
                "ui_url": f"http://127.0.0.1:{ui}",
                "conf": conf,
            },
            "catalog": {"uri": metastore},
            "dagster": {"postgres_url": database},
            "access": {"roles": ROLES},
        }
        shop = stack.enter_context(Lake(root, settings))
        stack.enter_context(cluster(folder, root, port))
        for deleted in shop.admin.delete_topics(list(TOPICS)).values():
            with contextlib.suppress(KafkaException):
                deleted.result()
        demo = shop.start("demo")
        said = demo.communicate(timeout=1200)[0]
        assert demo.returncode == 0, said
        shop.run("access", "trino", "--output", folder / "rules.json")
        trino = stack.enter_context(production_servers.trino_server(folder, metastore, folder / "rules.json"))
        yield types.SimpleNamespace(shop=shop, said=said, trino=trino, database=database, bucket=bucket)


def test_the_demo_runs_on_both_workers_and_keeps_its_history_in_postgres(site):
    assert site.said.count(" equal\n") == 5 and "catalog is behind" not in site.said
    assert not (site.shop.root / "lake").exists()
    api = f"{site.shop.settings['spark']['ui_url']}/api/v1/applications"
    executors = json.loads(page(f"{api}/{json.loads(page(api))[0]['id']}/executors"))
    assert [each["completedTasks"] > 50 for each in executors if each["id"] != "driver"] == [True, True]
    with psycopg.connect(site.database) as database:
        runs = dict(database.execute("SELECT pipeline_name, status FROM runs").fetchall())
    assert (runs["sync_orders"], runs["build_gold"]) == ("SUCCESS", "SUCCESS")


def test_an_erasure_reaches_the_sample_rows_in_postgres(site):
    def with_samples():
        with psycopg.connect(site.database) as database:
            events = database.execute(
                "SELECT event FROM event_logs WHERE dagster_event_type = 'ASSET_CHECK_EVALUATION'"
            )
            return sum("| --- |" in event for (event,) in events)

    assert with_samples()
    forget_samples(site.shop.project, list(site.shop.project.tables))
    assert not with_samples()


def test_trino_reads_every_table_through_the_metastore_with_its_comments(site):
    site.shop.run("catalog")
    listed = site.trino(
        "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema IN ('silver', 'gold')"
    )
    assert {("silver", "customers_history"), ("gold", "daily_revenue"), ("gold", "payment_velocity")} < set(listed)
    for schema, name in listed:
        assert site.trino(f"SELECT count(*) FROM {schema}.{name}") == [
            (len(site.shop.delta(name, schema).to_pyarrow_table(engine="datafusion")),)
        ]
    orders = ("id", "amount", "status")
    assert site.trino(f"SELECT {', '.join(orders)} FROM silver.orders ORDER BY id") == site.shop.rows("orders", *orders)
    # Trino's Delta connector rounds to milliseconds.
    times = zip(
        site.trino("SELECT id, placed_at FROM silver.orders ORDER BY id"),
        site.shop.rows("orders", "id", "placed_at"),
        strict=True,
    )
    assert max(abs((shown - stored).total_seconds()) for (_, shown), (_, stored) in times) < 0.001
    assert site.trino("SELECT order_day, revenue FROM gold.daily_revenue ORDER BY 1") == site.shop.rows(
        "daily_revenue", "order_day", "revenue", layer="gold"
    )
    assert ("tier", "varchar", "", "The loyalty tier. Null until one is earned.") in site.trino(
        "DESCRIBE silver.customers"
    )
    assert "COMMENT '" in site.trino("SHOW CREATE TABLE gold.daily_revenue")[0][0]
    assert site.trino("SELECT count(*) > 0 FROM audit.events WHERE action = 'sync'") == [(True,)]


def test_trino_enforces_the_roles(site):
    everyone = site.shop.rows("customers", "id", "country", "email")
    (key,) = site.shop.rows("mask_key", "secret", layer="audit")
    allowed = [
        (id, None, hmac.digest(key, email.encode(), "sha256").hex())
        for id, country, email in everyone
        if country == "DE"
    ]
    assert 0 < len(allowed) < len(everyone)
    assert site.trino("SELECT id, name, email FROM silver.customers ORDER BY id", "ana", "delta") == allowed
    history = "SELECT DISTINCT country, name, email LIKE '%@%' FROM silver.customers_history"
    assert site.trino(history, "ana", "delta") == [("DE", None, False)]
    assert site.trino("SELECT * FROM silver.customers LIMIT 1", "ana", "delta")
    assert site.trino("SELECT count(*) > 0 FROM quarantine.orders", "sam", "delta") == [(True,)]
    for user, query in [
        ("ana", "SELECT * FROM bronze.customers"),
        ("ana", "SELECT * FROM quarantine.orders"),
        ("ana", "SELECT * FROM audit.events"),
        ("ana", "SELECT * FROM TABLE(delta.system.table_changes('silver', 'customers'))"),
        ("ana", "DELETE FROM gold.daily_revenue"),
        ("ana", "CREATE TABLE gold.mine AS SELECT 1 AS n"),
        ("ana", "CALL system.unregister_table('gold', 'daily_revenue')"),
        ("ana", "CALL system.vacuum('gold', 'daily_revenue', '7d')"),
        ("sam", "SELECT * FROM silver.orders"),
        ("anaconda", "SELECT * FROM gold.daily_revenue"),
    ]:
        with pytest.raises(TrinoUserError, match="Access Denied"):
            site.trino(query, user, "delta")


def test_staging_shares_the_metastore_and_its_entries_follow_the_table(site, tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_ENV", "staging")
    own = {"storage": f"s3://{site.bucket}/staging"}
    settings = {key: site.shop.settings[key] for key in ("kafka", "spark", "catalog")}
    with Lake(tmp_path, settings | {"environments": {"staging": own}}) as staging:
        staging.declare(
            "orders", {"id": "int", "n": "int"}, key=["id"], delta_features=["deletion_vectors", "column_mapping"]
        )
        staging.produce("orders", [{"id": id, "n": id} for id in (1, 2, 3)])
        staging.run("sync")
        columns = {
            "id": "int",
            "note": {"type": "string", "description": "It's new."},
            "n": "bigint",
            "at": "timestamp_ntz",
        }
        staging.redeclare("orders", columns=columns)
        staging.produce("orders", [{"id": 2, "note": "x", "n": 2**40}])
        assert "staging_silver.orders: updated" in staging.run("sync").stderr
        assert site.trino("SELECT id, note, n FROM staging_silver.orders ORDER BY id") == [
            (1, None, 1),
            (2, "x", 2**40),
            (3, None, 3),
        ]
        assert sum(file.deleted_rows for file in staging.store("orders")["silver"].log.files) == 1
        assert ("note", "varchar", "", "It's new.") in site.trino("DESCRIBE staging_silver.orders")
        assert "serves the environment default" in staging.run("sql", "SELECT * FROM silver.orders", expect=2).stderr

        staging.configure(catalog=settings["catalog"] | {"prefix": ""})
        assert "silver.orders is another table" in staging.run("catalog", expect=1).stderr
        staging.configure(catalog=settings["catalog"])
        staging.run("drop", "orders", "--yes")
    monkeypatch.delenv("LAKEHOUSE_ENV")
    assert site.trino("SHOW TABLES FROM staging_silver") == []
    assert site.trino("SELECT count(*) FROM silver.orders") == [(len(site.shop.rows("orders", "id")),)]

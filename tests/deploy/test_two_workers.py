"""The captures on a cluster of two workers and on S3, under each series of Spark that is supported."""

import contextlib
import importlib.metadata
import json
import os
import pathlib
import subprocess
import sys
import tempfile
from unittest import mock

import pytest

from chaos.object_store import Seaweed, new_bucket
from chaos.standalone import QUICK_JAVA, cluster
from lakehouse_orchestration.spark.servers import free_port

from captured_records import POSTGRES, captured, final_table
from lake import Lake, page

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("production")]


def with_pyspark(version):
    """A folder that has it, to go in front of Python's path. It is not in the cache, which the workers cannot see."""
    folder = pathlib.Path(tempfile.gettempdir(), f"lakehouse-pyspark-{version}")
    if not (folder / f"pyspark-{version}.dist-info").exists():
        install = ["pip", "install", "-q", "-p", sys.executable, "--no-deps", "--target", folder]
        subprocess.run([sys.executable, "-m", "uv", *install, f"pyspark=={version}"], check=True)
    return folder


@pytest.mark.parametrize("version", ["4.1.1", "4.2.0"])
def test_the_captures_give_their_final_tables(servers, tmp_path, monkeypatch, version):
    home = None
    if version != importlib.metadata.version("pyspark"):
        home = with_pyspark(version) / "pyspark"
        monkeypatch.setenv("PYTHONPATH", str(home.parent))
    port, ui = free_port(), free_port()
    conf = {f"spark.{each}.extraJavaOptions": QUICK_JAVA for each in ("driver", "executor")}
    conf |= {"spark.sql.shuffle.partitions": 2, "spark.databricks.delta.snapshotPartitions": 1, "spark.ui.port": ui}
    (tmp_path / "s3").mkdir()
    with contextlib.ExitStack() as stack:
        s3 = stack.enter_context(Seaweed(tmp_path / "s3"))
        stack.enter_context(mock.patch.dict(os.environ, AWS_ENDPOINT_URL=s3.url))
        settings = {
            "storage": f"s3://{new_bucket()}/lake",
            "kafka": servers[0]["kafka"],
            "ingest": {"cluster_records": 1},
        }
        settings["spark"] = {"remote": f"sc://localhost:{port}", "conf": conf}
        lake = stack.enter_context(Lake(tmp_path / "project", settings))
        stack.enter_context(cluster(tmp_path / "cluster", lake.root, port, home=home))

        def run(*arguments):
            command = lake.start(*arguments)
            said = command.communicate(timeout=900)[0]
            assert command.returncode == 0 and "going on in this process" not in said, said
            return said

        def assert_final_tables():
            for name, columns in POSTGRES.items():
                rows = [dict(zip(columns, row, strict=True)) for row in lake.rows(name, *columns)]
                assert rows == final_table("postgres", name)
                assert lake.reasons(name) == {}

        for name, columns in POSTGRES.items():
            records = captured("postgres", "no-schema", name)
            source = {"format": "debezium", "batch_records": len(records) // 3}
            lake.declare(name, columns, key=["id"], source=source, history=name == "t")
            lake.produce(name, records)
        assert f"The engine has Spark {version}" in run("check", "--live")
        said = run("sync")
        assert said.count("in bronze, on the cluster") == said.count("records on the cluster") == len(POSTGRES), said
        assert_final_tables()
        assert "again, on the cluster" in run("backfill", "t", "--full")
        assert_final_tables()
        assert run("verify").count("compared the layers on the cluster") == len(POSTGRES)
        counted = run("sql", "SELECT count(*) AS n FROM silver.t", "--format", "json")
        assert json.loads(counted.splitlines()[-1]) == {"n": len(final_table("postgres", "t"))}
        api = f"http://127.0.0.1:{ui}/api/v1/applications"
        workers = json.loads(page(f"{api}/{json.loads(page(api))[0]['id']}/executors"))
        assert [each["completedTasks"] > 10 for each in workers if each["id"] != "driver"] == [True, True]
        if home:
            assert "pip install 'pyspark[connect]==4.1.*'" in lake.run("check", "--live", expect=2).stderr

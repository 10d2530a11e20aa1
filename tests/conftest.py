"""One real broker and one real engine serve the whole suite. Each test has a project and topics of its own."""

import itertools
import os
import pathlib
import shutil
import tempfile

import pytest

from lakehouse_orchestration.sources.broker import broker_server, ensure_broker
from lakehouse_orchestration.spark.connect_server import engine_server, ensure_engine
from lakehouse_orchestration.spark.servers import free_port
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import load_project

from lake import Lake

os.environ |= {"DAGSTER_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "GX_ANALYTICS_ENABLED": "false"}
for name in list(os.environ):
    if name in ("LAKEHOUSE_PROJECT", "LAKEHOUSE_ENV", "DAGSTER_HOME", "SPARK_REMOTE") or name.startswith("AWS_"):
        del os.environ[name]
# No client, here or in a process that a test starts, can reach AWS or find real keys.
os.environ |= {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test-only",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def pytest_configure(config):
    """With LAKEHOUSE_TEST_SERVERS=DIR the servers stay warm in that folder from one run to the next."""
    if os.environ.get("LAKEHOUSE_TEST_SERVERS"):
        return
    folder = os.environ["LAKEHOUSE_TEST_SERVERS"] = tempfile.mkdtemp(prefix="lakehouse-servers-")

    def stop():
        for server in (engine_server, broker_server):
            server(hub()).stop()
        shutil.rmtree(folder)

    config.add_cleanup(stop)


def hub():
    folder = pathlib.Path(os.environ["LAKEHOUSE_TEST_SERVERS"])
    folder.mkdir(exist_ok=True)
    # On batches this small, the JVM's optimising compiler costs more than it saves.
    write_atomically(
        folder / "lakehouse.yaml", "spark: {conf: {spark.driver.extraJavaOptions: -XX:TieredStopAtLevel=1}}"
    )
    return load_project(folder)


@pytest.fixture(scope="session")
def servers():
    """The settings that name them, and the address of Spark's UI."""
    project = hub()
    ensure_engine(project, wait=False)
    broker, engine = ensure_broker(project), ensure_engine(project)
    return {"kafka": {"bootstrap_servers": broker}, "spark": {"remote": engine.url}}, engine.ui


@pytest.fixture
def lake(servers, tmp_path):
    with Lake(tmp_path / "project", servers[0]) as made:
        yield made


@pytest.fixture(params=["local", *(pytest.param(each, marks=pytest.mark.slow) for each in ("spark", "in turns"))])
def any_engine(request, lake, monkeypatch):
    """Runs a test with each writer, and with the two taking turns batch by batch."""
    engines = itertools.cycle(["spark", "local"] if request.param == "in turns" else [request.param])
    sync = lake.sync

    def on_the_next_engine(*arguments):
        lake.configure(ingest={"engine": next(engines)})
        return sync(*arguments)

    monkeypatch.setattr(lake, "sync", on_the_next_engine)


@pytest.fixture(scope="module")
def module_lake(servers, tmp_path_factory):
    with Lake(tmp_path_factory.mktemp("project"), servers[0]) as made:
        yield made


@pytest.fixture
def apache_data():
    """Other projects' test files, which are not copied into this one."""
    folder = pathlib.Path(__file__).parents[2] / "shared" / "data"
    if not (folder / "apache-flink").exists():
        pytest.skip("the Apache Flink and Hudi test files are not in ../shared/data")
    return folder

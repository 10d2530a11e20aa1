"""One real broker and one real engine serve the whole suite. Each test has a project and topics of its own."""

import os
import pathlib

import pytest
from lake import Lake

from lakehouse_orchestration.engine.broker import broker_server, ensure_broker
from lakehouse_orchestration.engine.connect_server import engine_server, ensure_engine
from lakehouse_orchestration.project.loading import load_project

os.environ |= {"DAGSTER_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "GX_ANALYTICS_ENABLED": "false"}
for name in ("LAKEHOUSE_PROJECT", "LAKEHOUSE_ENV", "DAGSTER_HOME", "SPARK_REMOTE"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    """With LAKEHOUSE_TEST_SERVERS=DIR they stay warm in that folder from one run to the next."""
    kept = os.environ.get("LAKEHOUSE_TEST_SERVERS")
    folder = pathlib.Path(kept) if kept else tmp_path_factory.mktemp("servers")
    folder.mkdir(exist_ok=True)
    (folder / "lakehouse.yaml").touch()
    project = load_project(folder)
    try:
        ensure_engine(project, wait=False)
        broker, engine = ensure_broker(project), ensure_engine(project)
        yield {"kafka": {"bootstrap_servers": broker}, "spark": {"remote": engine.url}}, engine.ui
    finally:
        if not kept:
            engine_server(project).stop()
            broker_server(project).stop()


@pytest.fixture
def lake(servers, tmp_path):
    with Lake(tmp_path / "project", servers[0]) as made:
        yield made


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

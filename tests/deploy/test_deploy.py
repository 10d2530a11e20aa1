"""deploy/ cannot run without Docker or AWS, so each file is held against its own tool, or against the product."""

import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
from unittest import mock

import botocore.session
import pytest
from ruamel.yaml import YAML

from chaos.conda import from_conda
from chaos.object_store import new_bucket
from lakehouse_orchestration.config import aws
from lakehouse_orchestration.governance.trino import rules
from lakehouse_orchestration.monitoring.metrics import METRICS
from lakehouse_orchestration.spark.java import cache_folder
from lakehouse_orchestration.storage.project import load_project

import production_servers
from folders import ROOT

DEPLOY = ROOT / "deploy"


def from_debian(package):
    """Unpacked and not installed, which would start its server."""
    folder = cache_folder() / f"debian-{package}"
    if not (folder / "usr").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        subprocess.run(["dpkg", "-x", next(folder.glob("*.deb")), folder], check=True)
    return folder


SOURCES = {
    "docker-compose": lambda: from_conda("docker-compose"),
    "shellcheck": lambda: from_conda("shellcheck"),
    "promtool": lambda: from_debian("prometheus"),
    "hadolint": lambda: pathlib.Path(sys.prefix, "bin"),
}


def tool(program, *arguments, **environment):
    found = next(path for path in SOURCES[program]().rglob(program) if path.is_file() and os.access(path, os.X_OK))
    return subprocess.run([found, *arguments], cwd=DEPLOY, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.services
def test_compose_publishes_on_loopback_and_has_no_default_password():
    config = ("docker-compose", "-f", "compose/compose.yaml", "config", "--format", "json")
    for secret in ("S3_SECRET", "POSTGRES_PASSWORD"):
        assert "in .env" in tool(*config, **{secret: "given"}).stderr
    services = json.loads(tool(*config, S3_SECRET="one", POSTGRES_PASSWORD="two").stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}


@pytest.mark.services
@pytest.mark.parametrize(
    "command",
    [
        ("hadolint", "Dockerfile", "emr/serverless.Dockerfile"),
        ("shellcheck", "emr/start-engine.sh"),
        ("promtool", "check", "rules", "monitoring/prometheus-rules.yaml"),
    ],
    ids=lambda command: command[0],
)
def test_its_own_linter_passes_each_file(command):
    ended = tool(*command)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_the_compose_project_loads_and_its_trino_rules_are_its_roles(tmp_path, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "given")
    shutil.copytree(DEPLOY.parent / "tables", tmp_path / "tables")
    settings = (DEPLOY / "compose/lakehouse.yaml").read_text()
    (tmp_path / "lakehouse.yaml").write_text(re.sub("storage: .*", "storage: lake", settings))
    assert rules(load_project(tmp_path)) == json.loads((DEPLOY / "compose/trino/rules.json").read_text())


def test_dashboards_and_alerts_name_only_metrics_that_exist():
    for path in (DEPLOY / "monitoring").iterdir():
        named = set(re.findall(r"lakehouse[._](\w+)", path.read_text()))
        assert len(named) >= 7 and named <= METRICS.keys(), path.name


def test_the_helm_values_name_the_definitions():
    values = YAML().load(DEPLOY / "helm/values.yaml")
    _, module, _, attribute = values["dagster-user-deployments"]["deployments"][0]["dagsterApiGrpcArgs"]
    assert hasattr(__import__(module, fromlist=[attribute]), attribute)


def test_aws_takes_the_policies_and_the_lifecycle_archives_nothing(tmp_path):
    lifecycle = json.loads((DEPLOY / "aws/lifecycle.json").read_text())
    with production_servers.moto(tmp_path) as environment, mock.patch.dict(os.environ, environment):
        bucket = new_bucket()
        aws.client("s3").put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration=lifecycle)
        for path in DEPLOY.glob("aws/*-policy.json"):
            aws.client("iam").create_policy(PolicyName=path.stem, PolicyDocument=path.read_text())
            for service, action in re.findall(r'"([a-z-]+):([A-Z]\w+)"[,\]\n]', path.read_text()):
                operations = botocore.session.get_session().get_service_model(service).operation_names
                assert action in (*operations, "ListBucket", "PassRole")
    on_tables = [rule for rule in lifecycle["Rules"] if "production" in json.dumps(rule["Filter"])]
    assert {step["StorageClass"] for rule in on_tables for step in rule.get("Transitions", ())} == {
        "STANDARD_IA",
        "GLACIER_IR",
    }
    assert not any("Days" in rule.get("Expiration", ()) for rule in on_tables)

"""AWS's services, on the emulator moto. botocore checks each request against the real service's model."""

import json
import os
import shlex
import subprocess
import sys
import types
import uuid
from unittest import mock

import dagster as dg
import pytest

from chaos.object_store import new_bucket
from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.spark import spark_settings
from lakehouse_orchestration.spark.connect_server import engine_server
from lakehouse_orchestration.spark.java import cache_folder, spark_home
from lakehouse_orchestration.spark.servers import free_port
from lakehouse_orchestration.spark.trust_store import trust_options
from lakehouse_orchestration.storage.dagster_home import dagster_home
from lakehouse_orchestration.storage.delta_log import create_table, remove_table
from lakehouse_orchestration.writers.store import WritableStore

import production_servers
from lake import Lake, write_yaml

pytestmark = pytest.mark.xdist_group("aws")

ANALYST, OTHER = (f"arn:aws:iam::123456789012:role/{name}" for name in ("analyst", "other"))
COLUMNS = {"id": "int", "email": {"type": "string", "description": "Where we write."}, "at": "timestamp_ntz"}


@pytest.fixture(scope="module", autouse=True)
def emulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moto")
    with production_servers.moto(folder, with_tls=True) as environment, mock.patch.dict(os.environ, environment):
        yield


@pytest.fixture
def cloud(tmp_path):
    catalog = {"type": "glue", "prefix": f"p{uuid.uuid4().hex[:6]}_"}
    with Lake(tmp_path / "project", {"storage": f"s3://{new_bucket()}/lake", "catalog": catalog}) as made:
        made.prefix = catalog["prefix"]
        yield made


@pytest.fixture
def clients(monkeypatch):
    """By service, an event handler to put on each client that the product makes."""
    handlers, make = {}, aws.client

    def client(service, **options):
        made = make(service, **options)
        if service in handlers:
            made.meta.events.register(
                "before-parameter-build", lambda params, context, **_: context.update(given=params)
            )
            made.meta.events.register("before-call", lambda model, context, **_: answer(service, model, context))
        return made

    def answer(service, model, context):
        found = handlers[service](model.name, context["given"])
        return None if found is None else (types.SimpleNamespace(status_code=200), found)

    monkeypatch.setattr(aws, "client", client)
    return handlers


def store_empty(lake, name):
    lake.declare(name, COLUMNS, source={"files": "landing"}, key=["id"], history=True, description="People.")
    WritableStore(lake.engine, name).create_missing(lake.project.table(name))


def test_secrets_come_from_secrets_manager_and_are_never_shown(cloud):
    aws.client("secretsmanager").create_secret(
        Name="lake/kafka", SecretString='{"user": "etl", "password": "p${w}: #d"}'
    )
    kafka = {
        "bootstrap_servers": "127.0.0.1:1",
        "security_protocol": "SASL_SSL",
        "sasl_username": "${secret:lake/kafka#user}",
    }
    cloud.configure(kafka=kafka | {"sasl_password": "${secret:lake/kafka#password}"})
    assert cloud.project.settings.kafka.sasl_username == "etl"
    assert cloud.project.redact("it is p${w}: #d") == "it is ***"
    for reference, cause in (
        ("lake/kafka#pin", "not a JSON object with the key 'pin'"),
        ("absent", "ResourceNotFound"),
    ):
        cloud.configure(kafka=kafka | {"sasl_password": f"${{secret:{reference}}}"})
        said = cloud.run("check", expect=1).stderr
        assert cause in said and "kafka.sasl_password" in said


def test_a_missing_bucket_is_no_empty_lake_and_plain_http_is_refused(cloud):
    store_empty(cloud, "t")
    cloud.configure(storage="s3://no-such-bucket/lake")
    assert "The bucket no-such-bucket does not exist" in cloud.run("status", expect=2).stderr
    cloud.configure(s3={"endpoint": "http://s3.example.invalid"})
    assert "has no TLS" in cloud.run("status", expect=2).stderr


def test_compute_logs_go_to_s3(cloud):
    bucket = cloud.project.storage.bucket.name
    cloud.configure(dagster={"compute_logs": f"s3://{bucket}/logs"})
    instance = dg.DagsterInstance.from_config(str(dagster_home(cloud.project)))
    with instance, instance.compute_log_manager.capture_logs(["run", "step"]):
        os.write(sys.stdout.fileno(), b"from the run\n")
    stored = cloud.project.place(f"s3://{bucket}/logs").files()
    assert [each.read_text() for each in stored if each.name == "step.out"] == ["from the run\n"]


def test_glue_follows_the_tables_and_leaves_others_alone(cloud):
    store_empty(cloud, "people")
    glue, silver = aws.client("glue"), f"{cloud.prefix}silver"
    assert f"{silver}.people_history: registered" in cloud.run("catalog").stdout
    table = glue.get_table(DatabaseName=silver, Name="people")["Table"]
    assert (table["Description"], table["StorageDescriptor"]["Location"]) == (
        "People.",
        f"{cloud.settings['storage']}/silver/people",
    )
    assert [tuple(each.values()) for each in table["StorageDescriptor"]["Columns"][:3]] == [
        ("id", "int", ""),
        ("email", "string", "Where we write."),
        ("at", "timestamp", ""),
    ]
    assert cloud.run("catalog").stdout == "The catalog is up to date.\n"

    glue.create_table(DatabaseName=silver, TableInput={"Name": "theirs"})
    for name in ("people", "people_history"):
        remove_table(cloud.project.storage / "silver" / name)
    create_table(cloud.project.storage / "silver" / "people", {"id": parse_type("bigint")})
    assert cloud.run("catalog").stdout.splitlines()[:2] == [
        f"{silver}.people: updated",
        f"{silver}.people_history: removed",
    ]
    assert [each["Name"] for each in glue.get_tables(DatabaseName=silver)["TableList"]] == ["people", "theirs"]


def test_lake_formation_is_planned_then_applied_and_keeps_raw_tables_closed(cloud, clients):
    filters, grants = {}, []

    def filters_and_grants(operation, given):
        """moto has no data filters, and fails on a grant through one."""
        if operation in ("CreateDataCellsFilter", "UpdateDataCellsFilter"):
            filters[given["TableData"]["TableName"], given["TableData"]["Name"]] = given["TableData"]
        elif operation == "DeleteDataCellsFilter":
            del filters[given["TableName"], given["Name"]]
        elif operation == "ListDataCellsFilter":
            wanted = given["Table"]["DatabaseName"], given["Table"]["Name"]
            return {"DataCellsFilters": [f for f in filters.values() if (f["DatabaseName"], f["TableName"]) == wanted]}
        elif operation in ("GrantPermissions", "RevokePermissions"):
            (grants.append if operation == "GrantPermissions" else grants.remove)(given)
        else:
            return {"PrincipalResourcePermissions": grants} if operation == "ListPermissions" else None
        return {}

    def declare(tables):
        cloud.configure(access={"writers": OTHER, "roles": {"analysts": {"principals": [ANALYST], "tables": tables}}})

    clients["lakeformation"] = filters_and_grants
    store_empty(cloud, "people")
    declare({"*": None, "silver.people": {"rows": "id < 10", "masks": {"email": "hash"}}})
    cloud.run("catalog")
    bronze, silver = {"Table": {"DatabaseName": f"{cloud.prefix}bronze", "Name": "people"}}, f"{cloud.prefix}silver"
    for principal, permission in (("IAM_ALLOWED_PRINCIPALS", "ALL"), (OTHER, "SELECT"), (OTHER, "ALTER")):
        grants.append(
            {"Principal": {"DataLakePrincipalIdentifier": principal}, "Resource": bronze, "Permissions": [permission]}
        )

    every_table = {"Table": {"DatabaseName": silver, "TableWildcard": {}}}
    grants.append(
        {"Principal": {"DataLakePrincipalIdentifier": ANALYST}, "Resource": every_table, "Permissions": ["ALL"]}
    )
    is_open = [{"Principal": {"DataLakePrincipalIdentifier": "IAM_ALLOWED_PRINCIPALS"}, "Permissions": ["ALL"]}]
    aws.client("glue").update_database(
        Name=silver, DatabaseInput={"Name": silver, "CreateTableDefaultPermissions": is_open}
    )

    plan = cloud.run("access", "plan").stdout.splitlines()
    assert plan == [
        f"close the new tables of {silver}",
        f"register arn:aws:s3:::{cloud.settings['storage'][5:]}",
        f"let {OTHER} make tables",
        *(
            f"create the filter lakehouse_analysts on {silver}.{name}: rows where id < 10, without email"
            for name in ("people", "people_history")
        ),
        *(f"grant {silver}.{name} through lakehouse_analysts to {ANALYST}" for name in ("people", "people_history")),
        *(f"revoke {cloud.prefix}bronze.people from {principal}" for principal in ("IAM_ALLOWED_PRINCIPALS", OTHER)),
        f"revoke {silver}.ALL_TABLES from {ANALYST}",
    ]
    assert len(grants) == 4 and not filters
    assert cloud.run("access", "apply").stdout.splitlines()[:-1] == plan
    assert cloud.run("access", "plan").stdout == "Nothing would change.\n"

    declare(["silver.people"])
    cloud.run("access", "apply")
    assert [(list(each["Resource"]), each["Permissions"]) for each in grants] == [
        (["Table"], ["ALTER"]),
        (["DataLocation"], ["DATA_LOCATION_ACCESS"]),
        (["Table"], ["SELECT"]),
    ]
    assert not filters


@pytest.mark.services
def test_a_backfill_runs_as_an_emr_job_and_all_is_encrypted_over_tls(cloud, clients, tmp_path):
    emr, key = aws.client("emr-serverless"), aws.client("kms").create_key()["KeyMetadata"]["Arn"]
    application = emr.create_application(type="SPARK", releaseLabel="emr-7.5.0", name="lake")["applicationId"]
    quick = {"spark.driver.extraJavaOptions": production_servers.QUICK_JAVA}
    own = {"spark.connect.grpc.binding.port": free_port(), "spark.ui.enabled": False}

    def run_job(operation, given):
        """moto runs nothing. So the request goes to spark-submit here, as EMR would hand it to its own."""
        if operation == "StartJobRun":
            submitted = given["jobDriver"]["sparkSubmit"]
            (tmp_path / "entry.py").write_bytes(cloud.project.place(submitted["entryPoint"]).read_bytes())
            arguments, mark = shlex.split(submitted["sparkSubmitParameters"]), "spark.emr-serverless.driverEnv."
            environment = dict(each.removeprefix(mark).split("=", 1) for each in arguments if each.startswith(mark))
            environment |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_HOME": spark_home()}
            trusted = trust_options(cache_folder(), os.environ["AWS_CA_BUNDLE"])
            environment["JAVA_TOOL_OPTIONS"] = " ".join([production_servers.QUICK_JAVA, *trusted])
            image = ["--driver-class-path", ":".join(map(str, spark_settings.jars(with_s3=True)))]
            command = ["env", "-u", "SPARK_CONNECT_MODE_ENABLED", "bash", spark_home() / "bin/spark-submit", *image]
            with (tmp_path / "driver.log").open("w") as log:
                subprocess.run(
                    [*command, *arguments, "entry.py"],
                    cwd=tmp_path,
                    env=os.environ | environment,
                    stdout=log,
                    stderr=log,
                    timeout=400,
                )

    clients["emr-serverless"] = run_job
    cloud.configure(
        s3={"kms_key": key},
        spark={"memory": "2g", "conf": quick},
        emr_serverless={
            "application_id": application,
            "execution_role_arn": ANALYST,
            "min_records": 3,
            "conf": own | {"spark.sql.shuffle.partitions": 1, "spark.databricks.delta.snapshotPartitions": 1},
        },
    )
    (cloud.root / "double.py").write_text("def n(rows):\n    return rows.withColumn('n', rows.n * 2)\n")
    cloud.declare(
        "t", {"id": "int", "n": "int"}, source={"files": "*.json"}, key=["id"], transform={"python": "double.py:n"}
    )
    (cloud.root / "1.json").write_text(json.dumps([{"id": id, "n": id} for id in range(3)]))
    try:
        cloud.run("sync")
        write_yaml(cloud.root / "tables/t.yaml", cloud.declared["t"] | {"rules": [{"name": "small", "sql": "n < 4"}]})
        assert "rebuilt from bronze on EMR Serverless; 2 inserted" in cloud.run("backfill", "t", "--full").stdout
        assert cloud.rows("t", "id", "n") == [(0, 0), (1, 2)]
        assert cloud.query("SELECT via FROM audit.events WHERE action = 'rebuild'") == [{"via": "EMR Serverless"}]
    finally:
        engine_server(cloud.project).stop()
    s3, storage = aws.client("s3"), cloud.project.storage
    stored = {
        each.key: s3.head_object(Bucket=storage.bucket.name, Key=each.key).get("SSEKMSKeyId")
        for each in storage.files()
    }
    assert len(stored) > 30 and [name for name, own_key in stored.items() if own_key != key or "/emr/" in name] == []

"""The driver of an EMR Serverless job. It is its own Connect server, so the pipeline runs as it does anywhere."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from dagster_pipes import PipesDefaultContextLoader, PipesEnvVarParamsLoader, PipesS3MessageWriter, open_dagster_pipes
from pydantic import BaseModel, Field, SecretStr

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.config.production import S3Settings
from lakehouse_orchestration.config.settings import Settings
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.apply import Applied
from lakehouse_orchestration.orchestration import operations
from lakehouse_orchestration.orchestration.run_log import logging_to
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.object_path import ObjectPath
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import user
from lakehouse_orchestration.writers.base import Written

TASK, RESULT = "task.json", "result.json"


def _reference(key: str, value: Any) -> Any:
    """The task is stored in the lake, so a secret goes by its name."""
    if not isinstance(value, SecretStr):
        return value
    if (name := aws.reference_to(value.get_secret_value())) is None:
        raise UsageError(f"For EMR Serverless, give schema_registry.{key} as ${{secret:NAME}}, which the job can read.")
    return {"secret": name}


class Task(BaseModel):
    """All that a job needs, with ${VAR} filled in, since it has neither the project's folder nor its environment."""

    operation: str
    config: dict[str, str]
    environment: str | None
    who: str = Field(default_factory=user)
    settings: dict[str, Any]
    table: dict[str, Any]
    files: dict[str, str]

    @classmethod
    def of(cls, project: Project, table: Table, operation: str, config: dict[str, str]) -> Task:
        settings = project.settings.model_dump(include={"storage", "s3", "ingest"})
        module = (table.transform.function or "").rpartition(":")[0]
        names = [module if module.endswith(".py") else f"{module.replace('.', '/')}.py"]
        if table.source.uses_registry and (registry := project.settings.schema_registry):
            settings["schema_registry"] = {key: _reference(key, value) for key, value in registry}
            names += filter(None, [registry.ssl_ca_location])
        inside = [name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts]
        return cls(
            operation=operation,
            config=config,
            environment=project.environment,
            settings=settings,
            table=table.model_dump(mode="json", exclude_unset=True),
            files={name: project.path(name).read_text() for name in inside if project.path(name).is_file()},
        )


class Result(BaseModel):
    summary: str = ""
    written: Written = Field(default_factory=Written)
    error: str | None = None


def _perform(task: Task, root: Path, port: str, run: str) -> Result:
    for name, text in task.files.items():
        write_atomically(root / name, text)
    os.environ["LAKEHOUSE_USER"] = task.who
    table, applied = Table.model_validate(task.table), Applied()
    registry = task.settings.get("schema_registry", {})
    registry |= {key: aws.secret(value["secret"]) for key, value in registry.items() if isinstance(value, dict)}
    settings = Settings.model_validate(task.settings | {"spark": {"remote": f"sc://localhost:{port}"}})
    with contextlib.closing(Engine(Project(root, task.environment, settings, {table.name: table}))) as engine:
        engine.run, engine.via = run, "EMR Serverless"
        try:
            summary = operations.perform(engine, task.operation, task.config, applied)
        except LakehouseError as error:
            return Result(error=engine.project.redact(str(error)))
    return Result(summary=summary, written=applied.written)


def main() -> None:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    with PipesDefaultContextLoader().load_context(PipesEnvVarParamsLoader().load_context_params()) as given:
        folder = ObjectPath.of(given["extras"]["folder"], S3Settings.model_validate(given["extras"]["s3"]))
    writer = PipesS3MessageWriter(folder.bucket.s3_client, interval=2)
    with (
        open_dagster_pipes(message_writer=writer) as pipes,
        logging_to(pipes.log),
        tempfile.TemporaryDirectory() as root,
    ):
        # Spark 4.1 derives each Connect session from this one.
        server = SparkSession(SparkContext.getOrCreate()).sparkContext
        port = server.getConf().get("spark.connect.grpc.binding.port", "15002")
        result = _perform(Task.model_validate_json((folder / TASK).read_bytes()), Path(root), port, pipes.run_id)
        (folder / RESULT).write_bytes(result.model_dump_json().encode())
        server.stop()
    sys.exit(bool(result.error))

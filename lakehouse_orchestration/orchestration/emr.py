"""Hands a big backfill or rebuild to EMR Serverless, through Dagster Pipes. `emr_job.py` is the other end."""

from __future__ import annotations

import contextlib
import shlex
import uuid
from collections.abc import Iterator
from typing import Any

import dagster as dg
from dagster_aws.pipes import PipesEMRServerlessClient, PipesS3MessageReader

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.orchestration import emr_job
from lakehouse_orchestration.spark import spark_settings
from lakehouse_orchestration.storage.object_path import ObjectPath
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.writers.base import Written

_ENTRY = f"from {emr_job.__name__} import main\n\nmain()\n"


class _Messages(PipesS3MessageReader):
    """Under the storage's own prefix, which is all that a narrow IAM policy allows."""

    def __init__(self, folder: ObjectPath) -> None:
        super().__init__(interval=2, bucket=folder.bucket.name, client=folder.bucket.s3_client)
        self._folder = folder

    @contextlib.contextmanager
    def get_params(self) -> Iterator[dict[str, Any]]:
        yield {"bucket": self.bucket, "key_prefix": (self._folder / "messages").key}


def _parameters(project: Project, own: dict[str, str]) -> str:
    conf = spark_settings.anywhere(project) | {"spark.driver.extraJavaOptions": "-Duser.timezone=UTC -Xss16m"}
    # They name secrets' keys by a pattern whose quotes EMR would have to keep. No secret is among these settings.
    conf = {key: value for key, value in conf.items() if "redaction" not in key} | own
    return " ".join(f"--conf {shlex.quote(f'{key}={value}')}" for key, value in conf.items())


def run(
    context: dg.OpExecutionContext | dg.AssetExecutionContext,
    project: Project,
    table: Table,
    operation: str,
    config: dict[str, str],
) -> tuple[str, Written]:
    """The job takes the table's lock itself, so ingest takes turns with it as with any backfill."""
    settings, folder = project.settings.emr_serverless, project.state / "emr" / uuid.uuid4().hex
    assert settings and isinstance(folder, ObjectPath)
    (folder / emr_job.TASK).write_bytes(emr_job.Task.of(project, table, operation, config).model_dump_json().encode())
    (folder / "entry.py").write_bytes(_ENTRY.encode())
    submitted = {"entryPoint": f"s3://{folder.bucket.name}/{folder.key}/entry.py"}
    request = {
        "name": f"lakehouse {operation} {table.name}",
        "clientToken": folder.name,
        "applicationId": settings.application_id,
        "executionRoleArn": settings.execution_role_arn,
        "jobDriver": {"sparkSubmit": submitted | {"sparkSubmitParameters": _parameters(project, settings.conf)}},
    }
    service, started = aws.client("emr-serverless"), dict[str, str]()
    service.meta.events.register("after-call.emr-serverless.StartJobRun", lambda parsed, **_: started.update(parsed))
    client = PipesEMRServerlessClient(service, message_reader=_Messages(folder))
    extras = {"folder": str(folder), "s3": project.settings.s3.model_dump()}
    try:
        # Pipes raises it for a job that failed, whose own account says more.
        with aws.explaining("EMR Serverless"), contextlib.suppress(RuntimeError):
            client.run(context=context, start_job_run_params=request, extras=extras)
        result = emr_job.Result.model_validate_json((folder / emr_job.RESULT).read_bytes())
    except FileNotFoundError:
        raise LakehouseError(
            f"The job on the EMR application {settings.application_id} ended without a result. Its driver's "
            "log says why. Run the same command again to continue from where it stopped."
        ) from None
    except LakehouseError:
        # Pipes cancels a job only when its run is interrupted, and this one could no longer be watched.
        if "jobRunId" in started:
            with contextlib.suppress(LakehouseError), aws.explaining("EMR Serverless"):
                service.cancel_job_run(applicationId=settings.application_id, jobRunId=started["jobRunId"])
        raise
    finally:
        folder.remove_tree()
    if result.error:
        raise LakehouseError(f"On EMR Serverless: {result.error}")
    return f"{result.summary} on EMR Serverless", result.written

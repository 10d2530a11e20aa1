"""Checks an engine that this package did not start, and that engines on S3 cannot lose each other's commits."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
import socket
import uuid
from typing import TYPE_CHECKING

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.urls import is_loopback
from lakehouse_orchestration.spark import s3a
from lakehouse_orchestration.spark.java import spark_version
from lakehouse_orchestration.storage.files import as_pattern, write_atomically, write_new
from lakehouse_orchestration.storage.object_path import Location, ObjectPath
from lakehouse_orchestration.storage.project import Project

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_OLDEST = {"Spark": (4, 1), "Delta": (4, 2)}
_SET_UP = "`lakehouse engine` starts one with the right settings; see docs/deployment.md."
_DELTA_CATALOG = "spark.sql.catalog.spark_catalog"
_SAFE_LOG_STORES = (s3a.LOG_STORE, "io.delta.storage.S3DynamoDBLogStore")
# The in-process writer commits as these do.
CONDITIONAL_WRITERS = f"engines with {s3a.LOG_STORE}"
FACTS = ("spark.app.id", "spark.sql.extensions", _DELTA_CATALOG, s3a.LOG_STORE_KEY, s3a.KMS_KEY)


def _address(project: Project) -> str:
    remote = project.settings.spark.remote
    return re.split(r"/?;", remote.get_secret_value())[0].rstrip("/") if remote else "an embedded engine"


def check(spark: SparkSession, project: Project, facts: dict[str, str], *, writes: bool) -> None:
    """`facts` are the engine's own values of `FACTS`. What takes a Spark job is checked once for each of its starts."""
    is_remote, storage = bool(project.settings.spark.remote), project.storage
    is_on_s3 = project.settings.is_on_s3
    if writes and is_on_s3 and (key := project.settings.s3.kms_key) and facts.get(s3a.KMS_KEY) != key:
        raise UsageError(f"{_address(project)} would write without s3.kms_key: it lacks {s3a.KMS_KEY}. {_SET_UP}")
    passed = project.runtime / "engine_checks" / ("writer" if writes else "reader")
    start = hashlib.sha256(json.dumps([facts, _address(project), str(storage), spark_version()]).encode()).hexdigest()
    if is_remote and not (passed.exists() and passed.read_text() == start):
        _check_versions(spark, _address(project), facts)
        if writes and (isinstance(storage, ObjectPath) or not is_loopback(_address(project))):
            _check_storage(spark, project)
        with contextlib.suppress(OSError):
            write_atomically(passed, start)
    if writes and is_on_s3:
        check_rivals(project, facts.get(s3a.LOG_STORE_KEY))


def refuse_old(address: str, part: str, version: str) -> None:
    if _series(version) < _OLDEST[part]:
        needed = ".".join(map(str, _OLDEST[part]))
        raise UsageError(f"The engine at {address} has {part} {version}; this release needs {needed}. {_SET_UP}")
    if part == "Spark" and _series(version) < _series(spark_version()):
        wanted = ".".join(map(str, _series(version)))
        raise UsageError(
            f"The engine at {address} has Spark {version}, and a Spark Connect client cannot be newer than its "
            f"server. This machine has PySpark {spark_version()}. Run: pip install 'pyspark[connect]=={wanted}.*'"
        )


def _series(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _check_versions(spark: SparkSession, address: str, facts: dict[str, str]) -> None:
    refuse_old(address, "Spark", spark.version)
    if "Delta" not in facts.get("spark.sql.extensions", "") or _DELTA_CATALOG not in facts:
        raise UsageError(f"The engine at {address} lacks Delta's SQL extension or its catalog. {_SET_UP}")
    refuse_old(address, "Delta", spark.sql("SELECT reflect('io.delta.package', 'VERSION')").collect()[0][0])


def _check_storage(spark: SparkSession, project: Project) -> None:
    """Else it would make tables of its own, on its disk or at another endpoint."""
    from pyspark.errors import PySparkException

    probe = project.state / f"probe-{uuid.uuid4().hex}.txt"
    write_atomically(probe, "seen")
    try:
        spark.read.text(as_pattern(probe)).collect()
    except PySparkException as error:
        # An outage is no fault of the set-up, and fails this too.
        probe.read_bytes()
        cause = project.redact(str(error).strip().splitlines()[0][:300])
        advice = _SET_UP if isinstance(probe, ObjectPath) else "Use an object store, or a disk that all machines mount."
        raise UsageError(
            f"The engine at {_address(project)} cannot read {project.storage}: {cause}\n{advice}"
        ) from None
    finally:
        probe.unlink()


def writers_record(project: Project) -> Location:
    return project.state / "writers"


def check_rivals(project: Project, log_store: str | None) -> None:
    """Engines exclude each other only through one and the same log store. Delta's default allows just one."""
    address, record = _address(project), writers_record(project)
    where = f"{address} on {socket.gethostname()}" if is_loopback(address) else address
    own = f"engines with {log_store}" if log_store in _SAFE_LOG_STORES else f"{where}, with Delta's default log store"
    if not record.is_file():
        write_new(record, own.encode())
    if (first := record.read_text()) != own:
        raise UsageError(
            f"{project.storage} is written by {first}, and an engine with {own} could lose commits if it wrote "
            f"there too. Set this engine up like the others, or stop them permanently and delete {record}. "
            f"{_SET_UP}"
        )

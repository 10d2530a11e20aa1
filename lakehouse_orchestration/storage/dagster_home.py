"""Where a project keeps Dagster's history."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from lakehouse_orchestration.config.scaffold import INSTANCE_SETTINGS
from lakehouse_orchestration.storage.bucket import s3_endpoint
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import Project


def dagster_home(project: Project) -> Path:
    """DAGSTER_HOME where that is set. A dagster.yaml beside lakehouse.yaml takes the place of the defaults."""
    os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
    given = os.environ.get("DAGSTER_HOME")
    home = Path(given).expanduser() if given else project.runtime / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    own, settings = project.root / "dagster.yaml", home / "dagster.yaml"
    wanted = _with_services(own.read_text() if own.exists() else INSTANCE_SETTINGS, project)
    if not given and (not settings.exists() or settings.read_text() != wanted):
        write_atomically(settings, wanted, private=True)
    return home


def _with_services(text: str, project: Project) -> str:
    given, s3, added = project.settings.dagster, project.settings.s3, dict[str, Any]()
    if given.postgres_url:
        # dagster-postgres fails on psycopg 3, which SQLAlchemy takes by default.
        url = re.sub("^postgres(ql)?:", "postgresql+psycopg2:", given.postgres_url.get_secret_value())
        added["storage"] = {"postgres": {"postgres_url": url}}
    if given.compute_logs:
        bucket, _, prefix = given.compute_logs.removeprefix("s3://").partition("/")
        config = {"bucket": bucket, "prefix": prefix or "dagster", "upload_interval": 30, "skip_empty_files": True}
        if endpoint := s3_endpoint(s3):
            config["endpoint_url"] = endpoint
        if s3.kms_key:
            config["upload_extra_args"] = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": s3.kms_key}
        manager = {"module": "dagster_aws.s3.compute_log_manager", "class": "S3ComputeLogManager"}
        added["compute_logs"] = manager | {"config": config}
    return json.dumps((YAML(typ="safe").load(text) or {}) | added, indent=1) if added else text

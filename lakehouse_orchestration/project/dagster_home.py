"""Where a project keeps Dagster's history."""

import os
from pathlib import Path

from lakehouse_orchestration.project.loading import Project

INSTANCE_SETTINGS = """\
telemetry: {enabled: false}
sensors: {use_threads: true, num_workers: 4}
run_queue: {max_concurrent_runs: 2, dequeue_interval_seconds: 1}
retention:
  sensor: {purge_after_days: {skipped: 1, failure: 30, success: 30}}
"""


def dagster_home(project: Project) -> Path:
    """DAGSTER_HOME where that is set. A dagster.yaml beside lakehouse.yaml takes the place of the defaults."""
    os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
    given = os.environ.get("DAGSTER_HOME")
    home = Path(given).expanduser() if given else project.runtime / "dagster"
    home.mkdir(parents=True, exist_ok=True)
    own, settings = project.root / "dagster.yaml", home / "dagster.yaml"
    wanted = own.read_text() if own.exists() else INSTANCE_SETTINGS
    if not given and (not settings.exists() or settings.read_text() != wanted):
        draft = home / f".dagster.{os.getpid()}.yaml"
        draft.write_text(wanted)
        draft.replace(settings)
    return home

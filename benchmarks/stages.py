"""Where a batch's time goes, stage by stage."""

import collections
import contextlib
import time
from unittest import mock

from lakehouse_orchestration.ingest import apply, intake, land, publish
from lakehouse_orchestration.ingest.sync import sync
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import load_project

_STAGES = {
    "waiting for Kafka": (intake.Intake, "take"),
    "bronze": (land, "append"),
    "decode and validate": (apply, "validated"),
    "fold and write silver": (publish, "publish"),
}


def profile(bench, name, title):
    """One sync in this process, with no Dagster around it."""
    seconds = collections.Counter()

    def timed(stage, function):
        def wrapper(*arguments, **options):
            start = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                seconds[stage] += time.perf_counter() - start

        return wrapper

    with contextlib.closing(Engine(load_project(bench.root))) as engine, contextlib.ExitStack() as patches:
        for stage, (owner, function) in _STAGES.items():
            patches.enter_context(mock.patch.object(owner, function, timed(stage, getattr(owner, function))))
        start = time.perf_counter()
        assert not sync(engine, engine.project.table(name)).errors
        total = time.perf_counter() - start
    stages = ", ".join(f"{stage} {taken:.2f}" for stage, taken in seconds.items())
    print(f"  {title}: {total:.2f} s ({stages}, journal and the rest {total - seconds.total():.2f})")

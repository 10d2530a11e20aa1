"""Where a batch's time goes: seconds, Spark jobs, commits and Connect round trips, stage by stage."""

import collections
import contextlib
import json
import time
import urllib.request
from unittest import mock

import grpc._channel

from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import load_project

_STAGES = {
    "bronze": (landing, "_land"),
    "decode": (applying, "judge_and_learn"),
    "journal": (applying.journal, "write"),
    "silver": (applying.publishing, "publish"),
}
_CALLS = (grpc._channel._UnaryUnaryMultiCallable, grpc._channel._UnaryStreamMultiCallable)


def from_ui(engine, kind):
    """Spark's `jobs` or `stages`."""
    ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    application = json.load(ask(f"{engine.ui}/api/v1/applications"))[0]["id"]
    return json.load(ask(f"{engine.ui}/api/v1/applications/{application}/{kind}"))


def _newest_job(engine):
    return max((job["jobId"] for job in from_ui(engine, "jobs")), default=0)


def profile(bench, name, title):
    """One sync in this process, with no Dagster around it."""
    seconds, calls = collections.Counter(), []

    def timed(stage, function):
        def wrapper(*arguments, **options):
            start = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                seconds[stage] += time.perf_counter() - start

        return wrapper

    def counted(function):
        return lambda *arguments, **options: calls.append(1) or function(*arguments, **options)

    def commits():
        return len(list((bench.root / "lake").glob(f"*/{name}/_delta_log/*.json")))

    with contextlib.closing(Engine(load_project(bench.root))) as engine, contextlib.ExitStack() as patches:
        _ = engine.spark
        for stage, (module, function) in _STAGES.items():
            patches.enter_context(mock.patch.object(module, function, timed(stage, getattr(module, function))))
        for kind in _CALLS:
            patches.enter_context(mock.patch.object(kind, "__call__", counted(kind.__call__)))
        jobs, before, start = _newest_job(engine), commits(), time.perf_counter()
        assert not syncing.sync(engine, engine.project.table(name)).errors
        total = time.perf_counter() - start
        stages = ", ".join(f"{stage} {taken:.1f}" for stage, taken in seconds.items())
        print(
            f"  {title}: {total:.1f} s ({stages}, other {total - seconds.total():.1f}); "
            f"{_newest_job(engine) - jobs} jobs, {commits() - before} commits, {len(calls)} round trips"
        )

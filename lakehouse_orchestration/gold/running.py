"""Readies the engine for a run of dbt."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from lakehouse_orchestration.engine import catalog
from lakehouse_orchestration.engine.locks import exclusive
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.gold.models import Gold
from lakehouse_orchestration.gold.staging import QUIET

LOCK = "_gold"


@contextlib.contextmanager
def dbt_session(engine: Engine, gold: Gold) -> Iterator[None]:
    """Inside, a dbt that this process starts finds the engine, and every table under its name.

    dbt replaces a model that the catalog does not list, so the stored ones are registered first.
    """
    with exclusive(engine, LOCK):
        with engine.explaining("gold"):
            used = " ".join(
                key for key, children in gold.manifest["child_map"].items() if key.startswith("source.") and children
            )
            catalog.register(
                engine.spark, gold.project, [layer for layer in catalog.SCHEMAS if f".{layer}." in used], used_in=used
            )
            catalog.register(engine.spark, gold.project, ["gold"])
            catalog.forget_strays(engine.spark, gold.project, "gold", [model.table_name for model in gold.models])
        url = engine.endpoint.url
        # In this run's session, so that whoever takes the lock after a kill can cancel what dbt left running.
        added = QUIET | {"SPARK_REMOTE": f"{url}{'' if '/;' in url else '/'};session_id={engine.session_id}"}
        before = dict(os.environ)
        os.environ.update(added)
        try:
            yield
        finally:
            for name in added:
                os.environ.pop(name)
            os.environ.update({name: before[name] for name in added if name in before})

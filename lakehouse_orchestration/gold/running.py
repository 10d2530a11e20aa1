"""Readies the engine for a run of dbt."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.gold import increments
from lakehouse_orchestration.gold.increments import Day, Plan
from lakehouse_orchestration.gold.models import Gold, Model
from lakehouse_orchestration.gold.outputs import published_models
from lakehouse_orchestration.gold.staging import QUIET
from lakehouse_orchestration.spark import catalog, sql
from lakehouse_orchestration.spark.session import DELTA, Engine, configured
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.delta_log import is_table
from lakehouse_orchestration.storage.delta_protocol import CHANGE_FEED
from lakehouse_orchestration.writers.store import stamp, writer_of

LOCK = "_gold"
# Before the name of a schema whose views are its tables at the versions that were checked.
PINNED = "lakehouse_pinned_"
# dbt's `create or replace` resets a table's properties. Upkeep trims the log, since it knows who still reads it.
NEW_TABLES = {f"{DELTA}properties.defaults.enableExpiredLogCleanup": "false"}
_SETTINGS = NEW_TABLES | {
    # So that a filter on one side of a join reaches the other.
    "spark.sql.constraintPropagation.enabled": "true",
    f"{DELTA}merge.materializeSource": "all",
}


@contextlib.contextmanager
def dbt_session(
    engine: Engine, gold: Gold, models: Sequence[Model] = (), days: Sequence[Day] = ()
) -> Iterator[dict[Model, Plan]]:
    """Inside, a dbt that this process starts finds the engine, every table under its name, and the models' plans.

    dbt replaces a model that the catalog does not list, so the stored ones are registered first.
    """
    with exclusive(engine, LOCK):
        pins = gold.pins(models)
        with engine.explaining("gold"):
            children = gold.manifest["child_map"].items()
            used = " ".join(key for key, below in children if key.startswith("source.") and below)
            schemas = [layer for layer in catalog.SCHEMAS if f".{layer}." in used]
            catalog.register(engine.spark, gold.project, schemas, used_in=used)
            catalog.register(engine.spark, gold.project, ["gold"])
            catalog.forget_strays(engine.spark, gold.project, "gold", [model.table_name for model in gold.models])
            plans = increments.plans(engine, gold, models, days)
        url, steps = engine.endpoint.url, {model.unique_id: plan.steps for model, plan in plans.items()}
        # In this run's session, so that whoever takes the lock after a kill can cancel what dbt left running.
        remote = f"{url}{'' if '/;' in url else '/'};session_id={engine.session_id}"
        added = QUIET | {"SPARK_REMOTE": remote, "LAKEHOUSE_GOLD_PLANS": json.dumps(steps)}
        added["LAKEHOUSE_GOLD_PINS"] = json.dumps(list(pins))
        with _environment(added), configured(engine.spark, _SETTINGS), _pinned(engine, pins):
            yield plans
        # A seed has no properties, and a model may give its own in the place of ours.
        with engine.explaining("gold"):
            for path in filter(is_table, map(gold.path_of, models)):
                stamp(engine, path)
            for model in (model for model in models if model.increment and is_table(gold.path_of(model))):
                if model.table_name in published_models(gold):
                    writer_of(engine, gold.path_of(model)).set_properties({CHANGE_FEED: "true"})


@contextlib.contextmanager
def _pinned(engine: Engine, pins: Mapping[str, int]) -> Iterator[None]:
    """The macro `source` names these views. Afterwards they are live, as the models that are views should be."""

    def point(name: str, clause: str) -> None:
        schema, table = name.split(".")
        view, source = f"{PINNED}{schema}.{sql.name(table)}", f"{schema}.{sql.name(table)}"
        engine.spark.sql(f"CREATE OR REPLACE VIEW {view} WITH SCHEMA EVOLUTION AS SELECT * FROM {source} {clause}")

    with engine.explaining("gold"):
        for schema in {name.partition(".")[0] for name in pins}:
            place = sql.literal(engine.project.state / "pinned")
            engine.spark.sql(f"CREATE SCHEMA IF NOT EXISTS {PINNED}{schema} LOCATION {place}")
        for name, version in pins.items():
            point(name, f"VERSION AS OF {version}")
    try:
        yield
    finally:
        with contextlib.suppress(LakehouseError), engine.explaining("gold"):
            for name in pins:
                point(name, "")


@contextlib.contextmanager
def _environment(added: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in added if name in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name)
        os.environ.update(before)

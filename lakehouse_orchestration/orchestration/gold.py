"""The dbt models as assets, their tests as checks, and the sensor that keeps them behind silver."""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DbtCliResource, dbt_assets

from lakehouse_orchestration.config.errors import LakehouseError, NeedsDecision
from lakehouse_orchestration.gold.increments import Plan
from lakehouse_orchestration.gold.models import Gold, Model, increment_of
from lakehouse_orchestration.gold.readings import Readings
from lakehouse_orchestration.gold.running import dbt_session
from lakehouse_orchestration.gold.staging import dbt_executable
from lakehouse_orchestration.governance import registering
from lakehouse_orchestration.operations.check_tables import check_before_gold
from lakehouse_orchestration.orchestration import days, naming
from lakehouse_orchestration.orchestration.backoff import reason_to_wait
from lakehouse_orchestration.orchestration.describing import stored
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.events import owners_of, stored_metadata
from lakehouse_orchestration.orchestration.naming import asset_job, group, named
from lakehouse_orchestration.orchestration.run_log import reporting
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher
from lakehouse_orchestration.tables.audit_trail import audited

progress = logging.getLogger(__name__)

JOB = "build_gold"


class _Translator(DagsterDbtTranslator):
    def __init__(self, gold: Gold) -> None:
        super().__init__()
        self._project = gold.project
        self._daily, tables = days.daily(gold.project), gold.project.tables
        self._owners = {model.unique_id: owners_of(*(tables[name] for name in model.rests_on)) for model in gold.models}

    def get_owners(self, dbt_resource_props: Mapping[str, Any]) -> Sequence[str] | None:
        """Else those of the tables under it."""
        return super().get_owners(dbt_resource_props) or self._owners.get(dbt_resource_props["unique_id"])

    def get_partitions_def(self, dbt_resource_props: Mapping[str, Any]) -> dg.PartitionsDefinition | None:
        increment = increment_of(dbt_resource_props)
        return self._daily if increment and increment.by == "day" else None

    def get_asset_key(self, dbt_resource_props: Mapping[str, Any]) -> dg.AssetKey:
        if dbt_resource_props["resource_type"] == "source":
            return naming.key(self._project, dbt_resource_props["schema"], dbt_resource_props["identifier"])
        return naming.key(self._project, "gold", dbt_resource_props["alias"])

    def get_group_name(self, dbt_resource_props: Mapping[str, Any]) -> str:
        return group(self._project, "gold")


def model_key(project: Project, model: Model) -> dg.AssetKey:
    return naming.key(project, "gold", model.table_name)


def gold_assets(loaded: Gold) -> dg.AssetsDefinition:
    project = loaded.project

    @dbt_assets(
        manifest=loaded.manifest,
        name=named(project, "dbt_build"),
        dagster_dbt_translator=_Translator(loaded),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def assets(context: dg.AssetExecutionContext, lakehouse_spark: LakehouseEngine) -> Iterator[Any]:
        engine = lakehouse_spark.engine(loaded.project)
        with reporting(context.log):
            gold = Gold(loaded.project)
            keys = context.selected_asset_keys or {key.asset_key for key in context.selected_asset_check_keys}
            wanted = [model for model in gold.models if model_key(project, model) in keys]
            holds = {}
            for name in {name for model in wanted for name in model.rests_on}:
                try:
                    gold.checked(check_before_gold(engine, loaded.project.tables[name]))
                except LakehouseError as error:
                    holds[name] = str(error)
            holds |= gold.holds(wanted)
            held = [model for model in wanted if model.rests_on & holds.keys()]
            if len(held) < len(wanted):
                ready = [model for model in wanted if model not in held]
                names = [f"gold.{model.table_name}" for model in ready if model.is_stored]
                try:
                    with audited(engine, "build", ", ".join(names)):
                        yield from _build(context, engine, gold, ready, held)
                finally:
                    registering.follow(gold.project, names)
            if held:
                raise NeedsDecision(
                    f"Not built: {', '.join(f'gold.{model.name}' for model in held)}. {' '.join(holds.values())}"
                )

    return assets


def _build(
    context: dg.AssetExecutionContext, engine: Engine, gold: Gold, wanted: list[Model], held: list[Model]
) -> Iterator[Any]:
    models, target = {model.unique_id: model for model in wanted}, gold.folder / "runs" / context.run.run_id
    project = gold.project
    inputs, chosen = {model: gold.inputs(model) for model in wanted}, days.chosen_days(context)
    with dbt_session(engine, gold, wanted, chosen) as plans:
        # By the tables as they are after the plans were made, since a batch may have come in meanwhile.
        stale, folder = Gold(gold.project).stale_parents(wanted), str(gold.folder)
        dbt = DbtCliResource(project_dir=folder, profiles_dir=folder, dbt_executable=dbt_executable())
        # Unit tests say nothing about today's rows.
        arguments = ["build", "--exclude-resource-type", "unit_test"]
        arguments += ["--exclude", " ".join(model.name for model in held)] if held else []
        arguments += ["--full-refresh"] if any(map(gold.needs_refresh, wanted)) else []
        run = dbt.cli(arguments, context=context, target_path=target, raise_on_error=False)
        built, failed = set(), set()
        for event in run.stream():
            model = models.get(str(getattr(event.metadata.get("unique_id"), "value", "")))
            if isinstance(event, dg.Output) and model:
                built.add(model)
                progress.info("gold: built %s (%s of %s)", model.name, len(built), len(wanted))
                if is_table(gold.path_of(model)):
                    log = DeltaLog(gold.path_of(model))
                    event = event.with_metadata({**event.metadata, **stored_metadata(stored(engine, log))})
                    for day in () if chosen else _days_built(gold.project, model, plans.get(model), log):
                        context.log_event(day)
            elif isinstance(event, dg.AssetCheckResult) and event.severity == dg.AssetCheckSeverity.ERROR:
                failed |= set() if event.passed else {event.asset_key}
            yield event
        current = [model for model in built if (stale - built).isdisjoint(gold.parents_of(model))]
        gold.keep_sql(_compiled(run, {model.unique_id for model in built}))
        Readings(gold.project).record({model.name: plans[model].reading for model in current if model in plans})
        # A model whose test failed stays due, so that the next sync fails too.
        gold.record({model.name: {} if model_key(project, model) in failed else inputs[model] for model in current})
    if not run.is_successful():
        raise LakehouseError(gold.project.redact(_explained(run, gold)))
    shutil.rmtree(target, ignore_errors=True)


def _compiled(run: Any, built: set[str]) -> dict[str, str]:
    results = run.get_artifact("run_results.json")["results"] if built else []
    return {each["unique_id"]: each.get("compiled_code") or "" for each in results if each["unique_id"] in built}


def _days_built(project: Project, model: Model, plan: Plan | None, log: DeltaLog) -> Iterator[dg.AssetMaterialization]:
    if plan and model.increment and model.increment.by == "day":
        stored = {days.Day.fromisoformat(value) for file in log.files for _, value in file.partition[:1] if value}
        yield from days.built(project, model_key(project, model), stored if plan.steps is None else plan.days)


def _explained(run: Any, gold: Gold) -> str:
    try:
        results = run.get_artifact("run_results.json")["results"]
    except FileNotFoundError:
        return f"dbt failed: {str(run.get_error()).partition('JVM stacktrace')[0][-1500:]}"
    problems = [
        f"{result['unique_id'].split('.')[2]}: "
        f"{' '.join(str(result['message']).partition('JVM stacktrace')[0].split())[:600]}"
        for result in results
        if result["status"] in ("error", "fail")
    ]
    return "\n".join(
        [
            f"dbt failed. Fix the model or test in {gold.project.dbt_folder}. dbt's log is "
            f"{run.target_path / 'dbt.log'}",
            *problems,
        ]
    )


def gold_job(project: Project, assets: dg.AssetsDefinition) -> Any:
    return asset_job(
        project, JOB, dg.AssetSelection.assets(assets), description="Builds the dbt models, and runs their tests."
    )


def gold_sensor(watcher: ProjectWatcher, assets: dg.AssetsDefinition, job: Any) -> dg.SensorDefinition:
    """By the clock, not by silver's runs, which under constant ingest never pause."""

    project = watcher.current()

    @dg.sensor(
        name=named(project, "gold_sensor" if "gold" not in project.tables else "gold_models_sensor"),
        job=job,
        minimum_interval_seconds=watcher.current().settings.gold.interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Builds the models whose silver tables have changed, unless one of those fails a blocking check.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            gold = Gold(watcher.current())
            due = [model for model in gold.due() if model_key(project, model) in assets.keys]
            holds = gold.holds(due)
        except LakehouseError as error:
            raise dg.Failure(str(error)) from None
        ready = [model_key(project, model) for model in due if not model.rests_on & holds.keys()]
        if not ready:
            return dg.SkipReason(" ".join(holds.values()) or "Up to date.")
        changed_at = (gold.folder / "parsed").stat().st_mtime
        wait = reason_to_wait(context.instance, job.name, gold.project.settings.sensors, changed_at, "lakehouse sync")
        return dg.SkipReason(wait) if wait else dg.RunRequest(asset_selection=ready)

    return sensor

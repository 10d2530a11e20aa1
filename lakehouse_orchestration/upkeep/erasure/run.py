"""An erasure from start to receipt. Each step can be repeated, so the same command goes on after a kill."""

from __future__ import annotations

import contextlib
import datetime
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.gold import running, training_sets
from lakehouse_orchestration.gold.checkpoints import checkpoints_folder
from lakehouse_orchestration.gold.models import Gold
from lakehouse_orchestration.gold.outputs import all_outputs
from lakehouse_orchestration.gold.windows import window_names, windows_of
from lakehouse_orchestration.ingest.erased_subjects import Erased
from lakehouse_orchestration.serving.online import OnlineFeatures
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.serving.publisher import Publisher
from lakehouse_orchestration.serving.stores import open_store, stored_names
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.spark.connect_server import engine_server
from lakehouse_orchestration.spark.idle_watch import live_clients
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.dagster_home import dagster_home
from lakehouse_orchestration.storage.files import entries, remove_tree
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import ObjectPath
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import audited, keep
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep import maintenance, targets
from lakehouse_orchestration.upkeep.erasure import broker, past, request, rows
from lakehouse_orchestration.upkeep.erasure.proof import Proof, Scan
from lakehouse_orchestration.upkeep.erasure.request import Pending
from lakehouse_orchestration.upkeep.targets import Target

log = logging.getLogger(__name__)


@dataclass
class Receipt:
    at: datetime.datetime
    records: dict[str, int]
    tables: list[str]
    files_removed: int
    proof: Proof
    out_of_reach: list[str]


def erase(
    engine: Engine,
    subjects: Sequence[tuple[str, str]],
    *,
    build_gold: Callable[[set[str]], None],
    forget_shown: Callable[[list[str]], None],
) -> Receipt:
    """`build_gold` builds what is due on some tables, or raises. `forget_shown` takes their samples out of the UI."""
    project = engine.project
    with audited(engine, "erase") as entry, exclusive(engine, "_erasure"):
        pending, erased, columns = Pending.load(project) or Pending(), Erased(project), request.subject_columns(project)
        pending.save(project)
        erased.add(subjects)
        # A short id can be guessed from its hash only with the salt, which is not in the audit table.
        entry.detail = ", ".join(erased.hash_of(value)[:12] for _, value in subjects) or "an earlier request"
        keep(project, entry)
        texts = {value for _, value in subjects if len(value) >= rows.SHORTEST_TEXT and not value.isdecimal()}
        for name, subject in columns.items():
            if not erased.has_any(subject):
                continue
            log.info("%s: looking for the person's records", name)
            if name not in pending.records and _is_in_old_versions(project, name, subject, erased):
                pending.records[name] = 0
            if name in project.tables:
                texts |= rows.from_table(engine, project.tables[name], erased, pending)
            else:
                rows.from_converted(engine, name, subject, erased, pending)
        names = pending.records.keys() & columns.keys()
        declared = sorted(names & project.tables.keys())
        _rebuild_gold(engine, names, build_gold)
        affected, removed = request.affected(project, names), 0
        outputs = _renew_outputs(engine, affected)
        for target in affected:
            log.info("%s: removing its old versions", target.name)
            removed += past.forget(engine, target)
        _carry_readers_on(engine, affected)
        for output in outputs:
            with contextlib.closing(output), contextlib.suppress(NeedsDecision):
                output.update()
        for target in affected:
            list(maintenance.maintain(engine, target, maintenance.BACKUP))
        for name in declared:
            rows.forget_samples(engine, project.tables[name])
        forget_shown(declared)
        # The person may be in records that have not landed, so it is not only the tables that held them.
        searched = [name for name, subject in columns.items() if name in project.tables and erased.has_any(subject)]
        broker.from_broker(engine, searched, _published_topics(outputs))
        out_of_reach = [
            *_unread(engine, sorted(columns.keys() & project.tables.keys())),
            *_out_of_reach(project, columns),
            *_beyond_outputs(project, outputs),
            *_clear_engine(engine),
        ]
        log.info("Scanning the files")
        proof = _scan(project, erased, texts, columns, affected, outputs)
        entry.target = ", ".join(pending.records) or None
        entry.detail += f": {counted(sum(pending.records.values()), 'record')}"
        entry.outcome = "failed" if proof.rows else "succeeded"
        if not proof.rows:
            Pending.file(project).unlink()
    now = datetime.datetime.now(datetime.UTC)
    return Receipt(now, pending.records, [each.name for each in affected], removed, proof, out_of_reach)


def _is_in_old_versions(project: Project, name: str, subject: dict[str, str], erased: Erased) -> bool:
    """Bronze has every record that old versions rest on, unless it has retention."""
    if name in project.tables and not TableStore(Engine(project), name).landed.expired.records:
        return False
    scan = Scan(erased, [])
    for target in (each for each in targets.select(project, [name]) if each.layer not in ("bronze", "quarantine")):
        scan.table(target, subject)
    return bool(scan.result().rows)


def _rebuild_gold(engine: Engine, names: set[str], build_gold: Callable[[set[str]], None]) -> None:
    project = engine.project
    for windowed in windows_of(engine, [project.tables[name] for name in names & project.tables.keys()]):
        if windowed.path.exists():
            windowed.catch_up()
    stored = catalog.tables_of(project, "gold")
    if models := [model for model in request.models_on(project, names) if model.table_name in stored]:
        with exclusive(engine, running.LOCK):
            Gold(project).ask_for_refresh(models)
        build_gold(names)
    for target in request.affected(project, names):
        if target.schema == "training":
            rows.from_training_set(engine, target.path.name, Erased(project))


def _renew_outputs(engine: Engine, affected: list[Target]) -> list[Output]:
    """Online features are built anew, and the person's published keys get tombstones."""
    project, names = engine.project, {target.name for target in affected}
    outputs = [each for each in all_outputs(engine) if each.source in names]
    for output in outputs:
        with contextlib.closing(output):
            output.update(anew=True)
    declared = {name for table in project.tables.values() for name in table.features}
    for name in stored_names(project) - declared if affected else ():
        # Nothing says any more which table these came from.
        with contextlib.closing(open_store(project, name)) as store, store.explaining():
            store.replace([])
    return outputs


def _published_topics(outputs: list[Output]) -> list[str]:
    return [output.publish.topic for output in outputs if isinstance(output, Publisher)]


def _beyond_outputs(project: Project, outputs: list[Output]) -> list[str]:
    topics = ", ".join(_published_topics(outputs))
    kept = f"earlier records in {topics} until Kafka compacts them"
    kept = kept if project.settings.kafka else f"the keys of the tombstones in {topics}"
    found = [f"{kept}, and what their readers keep"] if topics else []
    if project.settings.serving.url and any(isinstance(each, OnlineFeatures) for each in outputs):
        found.append("the snapshots and the append-only file of the online store's server, until they are rewritten")
    return found


def _carry_readers_on(engine: Engine, affected: list[Target]) -> None:
    """A training set's new pin was an old version too. Models and windows notice such a loss by themselves."""
    project, names = engine.project, {target.name for target in affected}
    with exclusive(engine, training_sets.LOCK):
        for recipe in (each for each in training_sets.training_sets(project).values() if each.features in names):
            oldest = LogFiles(catalog.path_of(project, recipe.features)).oldest
            recipe.features_version = max(recipe.features_version, oldest)
            training_sets.save(project, recipe)


def _unread(engine: Engine, names: list[str]) -> list[str]:
    """A held record that gave no subject cannot be told from anyone else's."""
    found = []
    for name in names:
        store, table = TableStore(engine, name), engine.project.tables[name]
        if store.has("quarantine") and store["quarantine"].log.rows:
            with engine.explaining(name):
                count = rows.unread_records(store, table)
            found += [f"{count:,} undecodable records in bronze.{name} and its quarantine"] if count else []
    return found


def _out_of_reach(project: Project, columns: dict[str, dict[str, str]]) -> list[str]:
    tables = project.tables.values()
    own = [each.name for each in entries(checkpoints_folder(project)) if not each.name.startswith("gold.")]
    models = Gold(project).models if project.has_models else []
    rebuilt = {model.table_name for model in models if not model.unique_id.startswith("snapshot.")}
    topics = [topic for table in tables if table.subject for topic in table.source.topic]
    kinds = {
        "gold that cannot be built again": sorted(
            catalog.tables_of(project, "gold").keys() - {*rebuilt, *window_names(project)}
        ),
        "the Kafka topics": topics if project.settings.kafka else [],
        "the embedded broker's topics that no table reads": broker.unread_topics(project),
        "the landing files": [table.source.files for table in tables if table.subject and table.source.files],
        "tables with no 'subject'": [table.name for table in tables if table.name not in columns],
        "what these streams wrote; they may need a new checkpoint": [*own, *project.settings.upkeep.checkpoints],
    }
    found = [f"{what}: {', '.join(names)}" for what, names in kinds.items() if names]
    if isinstance(project.storage, ObjectPath):
        found.append("the bucket's noncurrent versions and replicas, until a lifecycle rule removes them")
    if project.settings.dagster.postgres_url:
        found.append("dead rows and backups of Dagster's PostgreSQL, until they are vacuumed or expire")
    if project.settings.dagster.compute_logs:
        found.append(f"the output of runs, in {project.settings.dagster.compute_logs}")
    return [*found, "copies made outside the project, and earlier snapshots of its disk"]


def _clear_engine(engine: Engine) -> list[str]:
    """Spark's scratch files and logs may hold rows. The embedded engine's go, unless someone else is using it."""
    server = engine_server(engine.project)
    if not engine.project.settings.spark.remote:
        with server.lock():
            if len(live_clients(server)) <= 1:
                log.info("Stopping Spark, to remove its scratch files. The next command starts it again")
                engine.close()
                server.stop()
                remove_tree(server.folder / "scratch")
                for path in server.folder.glob("server*.log"):
                    path.unlink()
                return []
    return ["the scratch files and logs of the Spark engine, until it is restarted"]


def _scan(
    project: Project,
    erased: Erased,
    texts: set[str],
    columns: dict[str, dict[str, str]],
    affected: list[Target],
    outputs: list[Output],
) -> Proof:
    """Every table, since one that names no subject may hold the person's texts too."""
    scan = Scan(erased, texts)
    for target in targets.all_targets(project) if affected else ():
        own = columns.get(target.table.name if target.table else target.name, {})
        scan.table(target, own if target.layer not in ("bronze", "quarantine") else {})
    for output in (each for each in outputs if isinstance(each, OnlineFeatures) and each.table):
        with contextlib.closing(output):
            scan.rows(Path(output.label), output.stored_rows(), columns[output.source.removeprefix("silver.")])
    folders = [
        project.runtime / "features",
        project.state,
        project.log_backup,
        dagster_home(project),
        project.runtime / "dbt",
    ]
    for folder in folders if affected else ():
        scan.folder(folder)
    return scan.result()

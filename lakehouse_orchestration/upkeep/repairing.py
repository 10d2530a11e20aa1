"""Mends a Delta log from its backup, or else makes the table again from what it follows from."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.gold import training_sets, windows
from lakehouse_orchestration.gold.models import Gold
from lakehouse_orchestration.ingest import rebuild
from lakehouse_orchestration.ingest.apply import apply_pending
from lakehouse_orchestration.ingest.open_table import open_for_write
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.commits import copied, copy_path, newest_note, note_of
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import copy_file, remove_files, remove_tree
from lakehouse_orchestration.storage.log_files import DamagedLog, LogFiles, missing_files, summary, unlink_log_files
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.progress import BronzeProgress
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep import backups
from lakehouse_orchestration.upkeep.targets import Target, layers_of, tended
from lakehouse_orchestration.writers.store import WritableStore


def _copy(project: Project, target: Target) -> LogFiles | None:
    """The backup, unless it is that of an earlier table of this name."""
    own, copy = LogFiles(target.path), backups.copy_of(project, target)
    if not copy.names:
        return None
    with contextlib.suppress(DamagedLog):
        # A whole build of a model gives it a new id, in the same log.
        if target.table and DeltaLog(target.path).id != backups.copied_id(copy):
            return None
    for version in reversed(own.commits):
        try:
            if version in copy.commits and own.info(version):
                return copy if own.info(version) == copy.info(version) else None
        except DamagedLog:
            continue
    return copy


def _damage(project: Project, target: Target) -> dict[str, str]:
    own, copy = LogFiles(target.path), _copy(project, target)
    return own.damage() | (backups.differences(own, copy) if copy and own.names else {})


def diagnosis(project: Project, target: Target) -> str | None:
    if damage := _damage(project, target):
        return summary(damage)
    try:
        log = DeltaLog(target.path)
        if target.layer in ("bronze", "silver"):
            newest_note(log)
    except DamagedLog as error:
        return error.cause
    lost = missing_files(target.path, log.files)
    return f"{counted(len(lost), 'data file')} cannot be found, such as {lost[0]}" if lost else None


def _restore(project: Project, target: Target) -> str | None:
    """What was done, if anything could be."""
    own, copy, damage, done = LogFiles(target.path), _copy(project, target), _damage(project, target), []
    names = [name for name in copy.names if name in damage or not own.names] if copy else []
    for name in names:
        assert copy
        copy_file(copy.folder / name, own.folder / name)
    if names:
        done.append(f"restored {len(names):,} of its log's files from {project.log_backup}")
    own = LogFiles(target.path)
    damage = own.damage()
    # A checkpoint is only a shortcut, and one that follows the damage leaves only older versions unreadable.
    broken = [own.folder / name for name in damage if ".checkpoint" in name and own.names[name][0] > own.oldest]
    unlink_log_files(broken)
    own = LogFiles(target.path)
    worst = max((int(name[:20]) for name in own.damage() if name[:20].isdecimal()), default=None)
    later = next((each for each in own.checkpoints if worst is not None and each > worst), None)
    if later is not None:
        unlink_log_files(own.before(later))
        backups.discard(project, target)
    done += ["removed a damaged checkpoint"] if broken else []
    done += [f"gave up the versions before {later}"] if later is not None else []
    if done:
        if own.oldest - 1 not in own.commits:
            # A killed trim has left these. Without the hint, the last of them could pass for the newest.
            unlink_log_files(own.before(own.oldest))
        remove_files([own.folder / "_last_checkpoint"])
    if copy and _restore_note(target, copy):
        done.append("restored its progress")
    return "; ".join(done) or None


def _restore_note(target: Target, copy: LogFiles) -> bool:
    """Once the commit that held it is trimmed, the copy beside the log is all there is."""
    note, kept = copy_path(target.path), copy_path(copy.table)
    with contextlib.suppress(DamagedLog, FileNotFoundError):
        if not copied(target.path) and copied(copy.table).get("sequence") == DeltaLog(target.path).sequence:
            copy_file(kept, note)
            return True
    return False


def repair(engine: Engine, targets: list[Target], *, rereads: bool = False) -> Iterator[str]:
    """`targets` share a lock: they are one table's layers, or one other table. Yields what was found and done."""
    project, table, lost = engine.project, targets[0].table, []
    is_restored = False
    with tended(engine, table), engine.explaining(targets[0].name), exclusive(engine, targets[0].lock):
        for target in targets:
            if found := diagnosis(project, target):
                done, is_restored = _restore(project, target), True
                if diagnosis(project, target):
                    lost.append(target)
                    done = "the backup cannot restore that"
                yield f"{target.name}: {found}; {done}"
        if table:
            yield from _clear_layers(engine, table, [str(each.layer) for each in lost], rereads=rereads)
        elif lost:
            yield _clear_other(engine, lost[0])
        elif is_restored and targets[0].schema == "gold":
            _distrust(project, targets[0])
    if table:
        yield from _make_again(engine, table)


def _clear_layers(engine: Engine, table: Table, lost: list[str], *, rereads: bool) -> Iterator[str]:
    store = WritableStore(engine, table.name)
    if "bronze" in lost and not rereads:
        raise NeedsDecision(
            f"bronze.{table.name} cannot be restored from the log backup. Put its folder back from your own "
            f"backup, or run `lakehouse repair {table.name} --reread`, which goes back to its last undamaged "
            "version and reads the rest from the source again."
        )
    if "bronze" in lost or (store.has("bronze") and store.is_ahead_of_bronze()):
        lost = [*lost, "silver"]
    if "silver" in lost and store.is_paused:
        raise NeedsDecision(f"A rebuild applies all of bronze, so first run `lakehouse resume {table.name}`.")
    if lost and "bronze" not in lost:
        rebuild.refuse_losses(store, table)
    bronze, *others = layers_of(engine.project, table)
    first_lost = _first_lost(bronze) if "bronze" in lost else None
    if first_lost is not None:
        _refuse_unreadable_offsets(engine.project, bronze, first_lost - 1)
    # Silver goes first, so that a kill never leaves it ahead of bronze.
    for target in (each for each in reversed(others) if each.layer in lost):
        if target.layer != "journal":
            catalog.forget(engine, target.path)
        store.remove(str(target.layer))
    if first_lost is not None:
        yield _roll_back(engine.project, bronze, first_lost)


def _first_lost(bronze: Target) -> int:
    own = LogFiles(bronze.path)
    damaged = (int(name[:20]) for name in own.damage() if name[:20].isdecimal())
    first = min(damaged, default=max(own.commits, default=-1) + 1)
    if first <= own.oldest or missing_files(bronze.path, own.files_at(first - 1)):
        raise NeedsDecision(
            f"{bronze.name} has no undamaged version. Run `lakehouse drop` on the table to read it from the source "
            "again, if that still has the records."
        )
    return first


def _refuse_unreadable_offsets(project: Project, bronze: Target, version: int) -> None:
    """Going back would give up records that Kafka no longer has."""
    notes = (note_of(info) for info in DeltaLog(bronze.path, version).infos())
    topics = BronzeProgress.model_validate(next(filter(None, notes), {})).topics
    for topic, state in Kafka(project).describe(list(topics)).items() if topics else ():
        if any(start > topics[topic].offsets.get(partition, 0) for partition, start in state.starts.items()):
            raise NeedsDecision(
                f"{bronze.name} was last undamaged at version {version}, and Kafka no longer has all later records "
                f"of {topic}, so nothing was changed. Put its folder back from your own backup, or run "
                "`lakehouse drop` on the table and have its source send a new snapshot."
            )


def _roll_back(project: Project, bronze: Target, first: int) -> str:
    own, aside = LogFiles(bronze.path), bronze.path / "_damaged_log"
    for name in reversed([name for name, (version, _) in own.names.items() if version >= first]):
        copy_file(own.file(name), aside / name)
        remove_files([own.file(name)])
    remove_files([own.folder / "_last_checkpoint", copy_path(bronze.path)])
    backups.discard(project, bronze)
    return (
        f"{bronze.name}: back at version {first - 1}; the next sync reads the rest again. Later commits are in {aside}"
    )


def _make_again(engine: Engine, table: Table) -> Iterator[str]:
    store = TableStore(engine, table.name)
    if not store.has("bronze"):
        return
    if not store.has("silver"):
        rebuild.refuse_losses(store, table)
        apply_pending(engine, table)
    elif any(
        not store.has(layer) or store[layer].log.sequence < side.sequence
        for layer, side in store.progress.sides.items()
    ):
        with open_for_write(engine, table, for_rebuild=True) as context:
            rebuild.rebuild(context)
    else:
        return
    yield f"silver.{table.name}: rebuilt from bronze"


def _distrust(project: Project, target: Target) -> None:
    """The backup may be older than the last build, so the next one starts from nothing."""
    windows.forget(project, target.path.name)
    if project.has_models:
        gold = Gold(project)
        models = [model for model in gold.models if gold.path_of(model) == target.path]
        gold.ask_for_refresh(models)


def _clear_other(engine: Engine, target: Target) -> str:
    if target.schema not in ("gold", "training"):
        raise NeedsDecision(f"{target.name} cannot be rebuilt from another table. Put its folder back from a backup.")
    catalog.forget(engine, target.path)
    backups.discard(engine.project, target)
    remove_tree(target.path)
    if target.schema == "gold":
        return f"{target.name}: removed, to be built again"
    training_sets.write(engine, training_sets.recipe_of(engine.project, target.path.name))
    return f"{target.name}: rebuilt from its pinned version"

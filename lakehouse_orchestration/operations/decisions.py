"""What a person can rule on a table. Each ruling that bears on rows is committed with bronze."""

from __future__ import annotations

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.ingest import land, land_files, missed_deletes
from lakehouse_orchestration.operations.mirrors.discovery import snapshot_again
from lakehouse_orchestration.quality.results import keep_results, latest_results
from lakehouse_orchestration.quality.status_checks import failed_table_expectations
from lakehouse_orchestration.sources.files import FileProgress
from lakehouse_orchestration.sources.kafka import Kafka, TopicState
from lakehouse_orchestration.sources.offsets import Gap, TopicProgress
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import remove_files, remove_tree, write_atomically
from lakehouse_orchestration.tables import audit_trail
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.progress import Block, Decision
from lakehouse_orchestration.tables.read_files import read_files
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.store import WritableStore, locked


def _signature() -> dict[str, str]:
    return {"at": audit_trail.now().isoformat(timespec="seconds"), "by": audit_trail.user()}


def _on_block(block: Block) -> Decision:
    return Decision.model_validate({"first_batch": block.first_batch, "last_batch": block.last_batch} | _signature())


def _on_offsets(store: TableStore, source: str, partition: int, first: int, last: int) -> Decision:
    """It covers only the batches that have landed, since a recreated topic uses its offsets again."""
    first_batch = store.landed.topics.get(source, TopicProgress()).first_batch
    place = {"topic": source, "partition": partition, "first_offset": first, "last_offset": last}
    return Decision.model_validate(
        {"first_batch": first_batch, "last_batch": store.landed.batch} | place | _signature()
    )


def accept(engine: Engine, table: Table) -> list[str]:
    """Resume a stopped table. Returns the decisions that were recorded."""
    with audited(engine, "accept", table.name) as entry, locked(engine, table.name) as store:
        states = Kafka(engine.project).describe(table.source.topic) if table.source.topic else {}
        gaps = land.gaps_of(store, states) if table.source.topic else land_files.changed_files(store, table)
        for gap in gaps:
            _pass_gap(store, table, gap, states)
        accepted, block = [str(gap) for gap in gaps], store.progress.blocked
        # One ruling at a time: whoever accepts a gap may not know of the block behind it.
        rulings = store.landed.accepted_schemas if block and block.explanation else store.landed.releases
        if block and not gaps and all(each.first_batch != block.first_batch for each in rulings):
            rulings.append(_on_block(block))
            failed_rules = f"{counted(block.records, 'record')} that failed {', '.join(block.reasons)}"
            accepted.append("the change in the source's schema" if block.explanation else failed_rules)
        if accepted:
            store.save_landed()
        elif failed := failed_table_expectations(store, table):
            results = latest_results(store)
            keep_results(store, [results[name].model_copy(update={"is_error": False}) for name in failed])
            accepted.append(f"the current rows, which fail {', '.join(failed)}")
        entry.detail = "; ".join(accepted) or None
        return accepted


def _pass_gap(store: WritableStore, table: Table, gap: Gap, states: dict[str, TopicState]) -> None:
    landed, signature = store.landed, _signature()
    landed.gaps.append(gap.model_copy(update={"accepted_at": signature["at"], "accepted_by": signature["by"]}))
    if gap.kind == "changed":
        version = read_files(store)[gap.source].version
        # The file's new content takes the place of the old.
        landed.skips.append(_on_offsets(store, gap.source, version, 0, 2**62))
        landed.files[gap.source] = FileProgress(version=version + 1)
        return
    saved, state = landed.topics[gap.source], states[gap.source]
    if gap.kind == "recreated":
        land.carry_order_times(store)
        landed.topics[gap.source] = TopicProgress(
            id=state.id,
            offsets=dict(state.starts),
            first_offsets=dict(state.starts),
            first_batch=landed.batch + 1,
            order_floor=max([saved.order_floor, *saved.order_times.values()]) + 1,
        )
        return
    if gap.kind == "tombstones":
        land.carry_order_times(store)
        saved.missed_deletes = 0
        tombstones = missed_deletes.tombstones_for(store, Kafka(store.engine.project), gap.source)
        land.append(store, table, tombstones, land.Landed())
        return
    assert gap.partition is not None
    saved.offsets[gap.partition] = state.starts[gap.partition] if gap.kind == "expired" else gap.first or 0
    if gap.kind == "truncated":
        # The offsets are used again, and must order after their first use.
        land.carry_order_times(store)
        saved.order_floor = max([saved.order_floor, *saved.order_times.values()]) + 1


def skip_block(engine: Engine, table: Table) -> str:
    with audited(engine, "skip", table.name) as entry, locked(engine, table.name) as store:
        block = store.progress.blocked
        if block is None:
            raise UsageError(f"{table.name} is not blocked. To leave other records out, name them with --offsets.")
        store.landed.skips.append(_on_block(block))
        store.save_landed()
        entry.detail = f"{counted(block.records, 'record')} that failed {', '.join(block.reasons)}"
        return entry.detail


def skip_offsets(engine: Engine, table: Table, source: str | None, partition: int | None, first: int, last: int) -> str:
    with audited(engine, "skip", table.name) as entry, locked(engine, table.name) as store:
        landed = store.landed
        ends = {topic: saved.offsets for topic, saved in landed.topics.items()}
        ends |= {name: {saved.version: 2**62} for name, saved in read_files(store).items()}
        source = next(iter(ends)) if source is None and len(ends) == 1 else source
        if source not in ends:
            raise UsageError(
                f"Name one of the sources in bronze.{table.name} with --topic; {nearest(source or '', list(ends))}"
            )
        partition = next(iter(ends[source])) if partition is None and len(ends[source]) == 1 else partition
        if partition not in ends[source]:
            raise UsageError(f"Name a partition of {source} with --partition: {', '.join(map(str, ends[source]))}")
        if last >= ends[source][partition]:
            raise UsageError(
                f"Bronze has {source} partition {partition} only up to offset {ends[source][partition] - 1}."
            )
        landed.skips.append(_on_offsets(store, source, partition, first, last))
        store.save_landed()
        entry.detail = f"offsets {first} to {last} of {source} partition {partition}"
        return entry.detail


def pause(engine: Engine, table: Table) -> None:
    """Returns once the step that is under way has ended."""
    with audited(engine, "pause", table.name):
        write_atomically(TableStore(engine, table.name).pause_marker, _signature()["by"])
    with locked(engine, table.name):
        pass


def resume(engine: Engine, table: Table) -> None:
    with audited(engine, "resume", table.name):
        remove_files([TableStore(engine, table.name).pause_marker])


def stored_layers(engine: Engine, name: str) -> list[str]:
    store = TableStore(engine, name)
    # silver/x_history may be a table of its own, which then has a bronze.
    is_foreign = TableStore(engine, f"{name}_history").has("bronze")
    layers = ["silver", *([] if is_foreign else ["history"]), "quarantine", "journal", "bronze"]
    return (
        [layer for layer in layers if store.paths[layer].exists()]
        if store.has("bronze") or not name.endswith("_history")
        else []
    )


def drop(engine: Engine, name: str) -> None:
    """Silver goes first: without it the table is only rebuilt, whereas without bronze it is damaged."""
    snapshot_again(engine.project, name)
    with audited(engine, "drop", name), locked(engine, name) as store:
        for layer in stored_layers(engine, name):
            if layer != "journal":
                catalog.forget(engine, store.paths[layer])
            store.remove(layer)
        remove_tree(store.state_folder)

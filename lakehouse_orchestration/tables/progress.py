"""How far a table has come. Each record is committed together with the rows that it describes."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field

from lakehouse_orchestration.core.binlog_restarts import Furthest, Restarts, restart_epochs
from lakehouse_orchestration.core.columns import position_field
from lakehouse_orchestration.core.comparison import Indexes, Mask, is_among, numbers
from lakehouse_orchestration.core.epochs import snapshot_epochs
from lakehouse_orchestration.core.position import Snapshot, with_position_field
from lakehouse_orchestration.sources.files import FileProgress
from lakehouse_orchestration.sources.offsets import Gap, TopicProgress


class Decision(BaseModel):
    """A person's ruling on a range of bronze: whole batches, or offsets within them."""

    first_batch: int
    last_batch: int
    topic: str | None = None
    partition: int | None = None
    first_offset: int | None = None
    last_offset: int | None = None
    at: str
    by: str


def covered_by(decisions: Sequence[Decision], records: pa.Table) -> Mask:
    """`records` have the columns that name a record."""
    covered = np.zeros(len(records), bool)
    for decision in decisions:
        batches = numbers(records["batch"])
        own = (decision.first_batch <= batches) & (batches <= decision.last_batch)
        if own.any() and decision.first_offset is not None and decision.last_offset is not None:
            offsets = numbers(records["offset"])
            own &= is_among(records["topic"], [decision.topic]) & is_among(records["partition"], [decision.partition])
            own &= (decision.first_offset <= offsets) & (offsets <= decision.last_offset)
        covered |= own
    return covered


class Expired(BaseModel):
    """What retention took out of bronze: superseded records from before a time, in the batches up to one."""

    records: int = 0
    before: datetime.datetime | None = None
    last_batch: int = 0


class BronzeProgress(BaseModel):
    """Decisions are here because silver can be rebuilt, and they must outlive that."""

    batch: int = 0
    topics: dict[str, TopicProgress] = {}
    # The latest landing files. `read_files` gives them together with those in the segments.
    files: dict[str, FileProgress] = {}
    file_segments: list[str] = []
    gaps: list[Gap] = []
    skips: list[Decision] = []
    releases: list[Decision] = []
    accepted_schemas: list[Decision] = []
    expired: Expired = Expired()
    # Each decimal's first scale, which records with no schema go on using.
    source_scales: dict[str, int] = {}


class SideVersion(BaseModel):
    version: int = 0
    sequence: int = 0
    id: str | None = None


class Block(BaseModel):
    first_batch: int
    last_batch: int
    records: int
    reasons: list[str]
    # For a batch that is held by a change of the source's schema: what has changed, and what to do.
    explanation: str | None = None
    declaration: str


class JournalSummary(BaseModel):
    """What the journal holds. The rarer of these each call for a slower way to apply a batch."""

    model_config = ConfigDict(serialize_by_alias=True)

    published: int = 0
    by_kafka_order: bool = False
    first_emitted: int | None = None
    last_emitted: int | None = None
    deletes: bool = False
    truncates: bool = False
    incomplete: bool = False
    moves: bool = False
    # When the last snapshot row with no log position was sent.
    last_unpositioned: int | None = Field(None, alias="last_floating")
    # Whether a change is held because its row broke a constraint once its missing values were filled in.
    held_after_fill: bool = Field(False, alias="withheld")
    snapshots: list[Snapshot] | None = []
    # When the source's binlog began again, with which record in each partition, and how far each has come in it.
    restarts: list[int] = []
    restart_records: Restarts = {}
    binlog: dict[str, Furthest] = {}

    def restart_epochs(self, changes: pa.Table) -> Indexes:
        return restart_epochs(changes, self.restarts, self.restart_records)

    def epochs(self, changes: pa.Table) -> Indexes:
        return np.maximum(snapshot_epochs(changes, self.snapshots or []), self.restart_epochs(changes))

    def with_epochs(self, changes: pa.Table) -> pa.Table:
        if self.snapshots or self.restarts or self.restart_records:
            changes = with_position_field(changes, "epoch", pa.array(self.epochs(changes)))
        if self.snapshots is None:
            changes = with_position_field(changes, "source", pc.list_slice(position_field(changes, "source"), 1))
        return changes


class SourceSchema(BaseModel):
    """The newest schema of a topic's rows: each field's type, and the source's time of its newest record."""

    fields: dict[str, str]
    optional: list[str] = []
    at: int
    # That record's position in the source's log.
    position: list[int] = []
    # The fingerprints of those before it.
    earlier: list[str] = []


class SilverProgress(BaseModel):
    batch: int = 0
    records: int = 0
    # Rises whenever rows may have changed, which a Delta version also does for upkeep.
    revision: int = 0
    # Rises when published rows were taken back or changed, which a stream of new rows cannot follow.
    rewrites: int = 0
    run: str | None = None
    # The last offset applied, by `topic[partition]`.
    offsets: dict[str, int] = {}
    # While a rewind is unfinished: the version of each layer that goes with this note.
    restoring: dict[str, int] = {}
    # How many of bronze's expired records the journal has let go of.
    expired: int = 0
    # The versions of the journal, quarantine and history that go with this version of silver.
    sides: dict[str, SideVersion] = {}
    seen: JournalSummary = JournalSummary()
    blocked: Block | None = None
    skips_applied: int = 0
    undeclared: list[str] = []
    # Declared after records had brought them, so older rows lack their values until a backfill.
    unfilled: list[str] = []
    rule_failures: dict[str, int] = {}
    # What the declaration has gained: columns by `new_columns: add`, and the defaults of Avro schemas.
    added_columns: dict[str, dict[str, Any]] = {}
    registry_defaults: dict[str, Any] = {}
    # What it has gained by `schema_changes`: wider types, and columns that may now be NULL.
    widened: dict[str, str] = {}
    loosened: list[str] = []
    source_schemas: dict[str, SourceSchema] = {}
    # The latest changes of the source's schema, in words.
    schema_changes: list[str] = []
    # The fields of the Kafka key that the table's key lacks.
    unused_key_fields: list[str] = []
    # The first batch that was decoded as this release does it. None until this release has written the table.
    decoded_as_now_from: int | None = None
    # By the fingerprint of a transform's code, what stands for it in `shape`.
    transform_labels: dict[str, str] = {}
    # The conditions of the `drop` rules by which the rows that had values filled in were folded.
    drop_rules: list[str] = []
    declaration: str | None = None
    shape: dict[str, Any] = {}
    # For each earlier declaration, the columns that have been read differently since.
    earlier_declarations: dict[str, list[str]] = {}

    @property
    def side_layers(self) -> list[str]:
        return ["journal", "quarantine", *(["history"] if self.shape.get("history") else [])]

"""Publishes a table's changes to a Kafka topic, exactly once.

Each transaction also commits the Delta version that it reaches, as a consumer group's offset. Where the change feed
cannot lead on from there, the topic is read back and compared with the table, and only the differences are sent. The
first snapshot is that same comparison with an empty topic.
"""

from __future__ import annotations

import contextlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from confluent_kafka import KafkaException, TopicPartition
from pydantic import BaseModel

from lakehouse_orchestration.config.errors import NeedsDecision, UsageError
from lakehouse_orchestration.config.serving import Publish
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import DataType, parse_type
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.serving import messages
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.topic_reader import TopicReader
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.data_files import live_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.tables.change_feed import read_feed
from lakehouse_orchestration.tables.declaration import fingerprint

log = logging.getLogger(__name__)

# The header that says which table a message is of.
_HEADER = "lakehouse.table"
_ROWS_A_TRANSACTION = 50_000
# A key, its row before and its row after, as JSON.
Change = tuple[bytes, bytes | None, bytes | None]


class Published(BaseModel):
    """The topic equals this version of the table. `form` stands for the columns, the key and the topic."""

    table_id: str
    version: int
    form: str


class Publisher(Output):
    kind = "published"

    def __init__(self, engine: Engine, source: str, table: Table | None, publish: Publish) -> None:
        super().__init__(engine, source.replace(".", "_"), source, table)
        self.publish, self._kafka = publish, Kafka(engine.project)
        self.key = (table.identity or [messages.RECORD]) if table else publish.key
        self._owner = f"{engine.project.environment or 'default'}/{source}/{publish.format}".encode()
        # For VACUUM and for sensors. It is written after the transaction, so it is never ahead of Kafka.
        self._copy = engine.project.state / "published" / f"{source}.json"
        self._clients: tuple[Any, Any] | None = None
        self._reached: Published | None = None

    def columns(self, stored: DeltaLog) -> dict[str, DataType]:
        columns = {name: kind for name, kind in stored.columns.items() if not (self.table and name[0] == "_")}
        columns |= {messages.RECORD: parse_type("string")} if self.key == [messages.RECORD] else {}
        for name in (name for name in self.key if name not in columns):
            raise UsageError(f"{self.source}: publish.key: '{name}' is not a column; {nearest(name, list(columns))}")
        for name in (name for name, kind in columns.items() if kind.contains("variant")):
            raise UsageError(f"{self.source} cannot be published, since {name} is a variant. Declare it as a string.")
        return columns

    def copied(self) -> Published | None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return Published.model_validate_json(self._copy.read_bytes())
        return None

    def _goal(self, stored: DeltaLog) -> Published:
        form = fingerprint([self.columns(stored), self.key, self.publish.topic, self.publish.format])
        return Published(table_id=stored.id, version=stored.version, form=form)

    def is_due(self) -> bool:
        return (stored := self.newest()) is not None and self.copied() != self._goal(stored)

    def close(self) -> None:
        if self._clients:
            self._clients[1].close()
        self._clients = self._reached = None

    def _open(self) -> None:
        """Kafka then aborts what an earlier publisher has left open, and refuses that one from now on."""
        topic, name = self.publish.topic, f"lakehouse.{self.publish.topic}"
        self.close()
        self._kafka.create_topic(topic, self.publish.partitions, {"cleanup.policy": "compact"})
        producer = self._kafka.producer({"transactional.id": name, "transaction.timeout.ms": 300_000})
        producer.init_transactions(self._kafka.timeout)
        self._clients = producer, self._kafka.consumer({"group.id": name, "isolation.level": "read_committed"})
        (committed,) = self._clients[1].committed([TopicPartition(topic, 0)], self._kafka.timeout)
        with contextlib.suppress(ValueError):
            self._reached = Published.model_validate_json(committed.metadata or "")

    def update(self, *, anew: bool = False) -> dict[str, int]:
        with claimed(self.engine.project, self.label):
            if (stored := self.newest()) is None:
                return {}
            if not anew:
                self.refuse_if_held()
            try:
                with self._kafka.explaining():
                    # If another process has published meanwhile, Kafka has fenced this one's producer.
                    if self._clients is None or self._reached != self.copied():
                        self._open()
                    sent = self._publish(stored, anew=anew)
            except BaseException:
                self.close()
                raise
            write_atomically(self._copy, self._goal(stored).model_dump_json())
            return {"delta_version": stored.version, "changes_sent": sent}

    def _publish(self, stored: DeltaLog, *, anew: bool) -> int:
        goal, reached, feed = self._goal(stored), self._reached, None
        if reached == goal and not anew:
            return 0
        columns = self.columns(stored)
        names = ["_position" if name == messages.RECORD else name for name in columns]
        if reached and (reached.table_id, reached.form) == (goal.table_id, goal.form) and not anew:
            feed = read_feed(stored, reached.version, names) if reached.version < goal.version else None
        if feed is None:
            log.info("%s: comparing the topic %s with the table", self.source, self.publish.topic)
            sent = sum(self._send(part, None) for part in self._differences(stored, columns, names))
            return sent + self._send([], goal)
        before, had, after, has = feed.net(["_position"] if "_position" in names else self.key)
        (keys, new), (_, old) = self._as_json(after, columns), self._as_json(before, columns)
        if self.table is None and len(feed.rows):
            self._refuse_repeats(feed.rows.filter(feed.is_added), feed.rows.filter(~feed.is_added))
        changes = zip(keys, old, had, new, has, strict=True)
        return self._send(((key, a if had else None, b if has else None) for key, a, had, b, has in changes), goal)

    def _as_json(self, rows: pa.Table, columns: dict[str, DataType]) -> tuple[list[bytes], list[bytes]]:
        rows = messages.with_record(rows) if "_position" in rows.column_names else rows
        return messages.as_json(rows.select(self.key), columns), messages.as_json(rows, columns)

    def _refuse_repeats(self, added: pa.Table, removed: pa.Table) -> None:
        """A gold model's key is only what its declaration says."""
        signs = pa.concat_tables(
            rows.select(self.key).append_column("_sign", pa.repeat(sign, len(rows)))
            for rows, sign in ((added, 1), (removed, -1))
        )
        if max(signs.group_by(self.key).aggregate([("_sign", "sum")])["_sign_sum"].to_pylist()) > 1:
            raise self._repeated_key()

    def _repeated_key(self) -> UsageError:
        return UsageError(f"{self.source} has several rows with one value of publish.key. Give a key that is unique.")

    def _differences(self, stored: DeltaLog, columns: dict[str, DataType], names: list[str]) -> Iterator[list[Change]]:
        """The topic's rows are kept in a temporary file."""
        with contextlib.closing(sqlite3.connect("")) as known:
            known.execute("CREATE TABLE rows (key BLOB PRIMARY KEY, row BLOB, is_stored INT DEFAULT 0) WITHOUT ROWID")
            known.executemany("REPLACE INTO rows (key, row) VALUES (?, ?)", self._in_topic())
            for part in live_rows(stored, stored.files, names):
                for rows in map(pa.table, part.to_batches(_ROWS_A_TRANSACTION)):
                    changes: list[Change] = []
                    for key, row in zip(*self._as_json(rows, columns), strict=True):
                        before, count = known.execute(
                            "INSERT INTO rows VALUES (?, NULL, 1) ON CONFLICT DO UPDATE SET is_stored = is_stored + 1 "
                            "RETURNING row, is_stored",
                            (key,),
                        ).fetchone()
                        if count > 1:
                            raise self._repeated_key()
                        changes += [] if before == row else [(key, before, row)]
                    yield changes
            gone = known.execute("SELECT key, row, NULL FROM rows WHERE row IS NOT NULL AND NOT is_stored")
            while changes := gone.fetchmany(_ROWS_A_TRANSACTION):
                yield changes

    def _in_topic(self) -> Iterator[tuple[bytes, bytes | None]]:
        topic = self.publish.topic
        state = self._kafka.describe([topic])[topic]
        ranges = {(topic, number): (start, state.ends[number]) for number, start in state.starts.items()}
        with contextlib.closing(TopicReader(self._kafka)) as reader:
            for records, _ in reader.read({lane: own for lane, own in ranges.items() if own[0] < own[1]}):
                for record in records.select(["key", "value", "headers"]).to_pylist():
                    # Its other keys would be taken for rows that are gone, and be deleted.
                    if {"key": _HEADER, "value": self._owner} not in (record["headers"] or ()):
                        raise NeedsDecision(
                            f"{self.source} cannot be published to {topic}, which has records from elsewhere or in "
                            "another format. Give another topic, or delete this one."
                        )
                    yield record["key"], messages.row_in(self.publish, record["value"])

    def _send(self, changes: Iterable[Change], reaching: Published | None) -> int:
        """One transaction. Until one that is `reaching` a version, the next publisher has to compare again."""
        assert self._clients
        (producer, group), topic, count = self._clients, self.publish.topic, 0
        is_erasing = (self.engine.project.state / "erased" / "pending.json").is_file()
        producer.begin_transaction()
        for key, before, after in changes:
            count += 1
            # The delete of an erased person's row must not repeat it.
            for value in messages.values_for(self.publish, key if is_erasing and before else before, after):
                while not _is_queued(producer, topic, key, value, [(_HEADER, self._owner)]):
                    producer.poll(0.05)
        position = TopicPartition(topic, 0, 0, reaching.model_dump_json() if reaching else "comparing")
        try:
            producer.send_offsets_to_transaction([position], group.consumer_group_metadata(), self._kafka.timeout)
            producer.commit_transaction(max(60, self._kafka.timeout))
        except KafkaException as error:
            if error.args[0].txn_requires_abort():
                # Readers would wait behind it.
                producer.abort_transaction(self._kafka.timeout)
            raise
        self._reached = reaching
        return count


def _is_queued(producer: Any, topic: str, key: bytes, value: bytes | None, headers: list[tuple[str, bytes]]) -> bool:
    with contextlib.suppress(BufferError):
        producer.produce(topic, value, key, headers=headers)
        return True
    return False

"""Asks Kafka about topics and offsets, and reads a few records, with no JVM."""

from __future__ import annotations

import contextlib
import datetime
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from lakehouse_orchestration.config.errors import Unavailable, UsageError
from lakehouse_orchestration.sources.broker import MAX_MESSAGE_BYTES
from lakehouse_orchestration.sources.kafka_settings import client_config
from lakehouse_orchestration.storage.project import Project

Offsets = dict[int, int]
Ranges = Mapping[tuple[str, int], tuple[int, int]]


@dataclass(frozen=True)
class TopicState:
    """`ends` stop at the first open transaction, as a `read_committed` reader does.

    A partition's leader epoch rises with each election, and each record has the one under which it was written.
    """

    id: str
    starts: Offsets
    ends: Offsets
    leader_epochs: dict[int, int] = field(default_factory=dict)


class Kafka:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.timeout = project.settings.kafka.timeout if project.settings.kafka else 30
        self._last_error = ""

    @cached_property
    def _config(self) -> dict[str, Any]:
        return client_config(self.project) | {"error_cb": self._remember}

    def _remember(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error.str()

    @cached_property
    def _admin(self) -> AdminClient:
        try:
            return AdminClient(self._config)
        except KafkaException as error:
            cause = self.project.redact(error.args[0].str())
            raise UsageError(f"The 'kafka' settings in lakehouse.yaml are wrong: {cause}") from None

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            self._admin.poll(0)
            cause = self.project.redact(self._last_error or error.args[0].str())
            address = self._config["bootstrap.servers"]
            # The embedded broker may come back on another port.
            for name in ("_admin", "_config"):
                vars(self).pop(name, None)
            raise Unavailable(
                f"Kafka at {address} did not answer as expected: {cause}. "
                "Check that it runs, and the 'kafka' settings in lakehouse.yaml."
            ) from None

    def consumer(self, settings: Mapping[str, Any]) -> Consumer:
        """The project's own settings come last, except those on which exact reads rest."""
        tunable = ("fetch.", "queued.", "group.", "reconnect.")
        fixed = {key: value for key, value in settings.items() if not key.startswith(tunable)}
        # That is a producer's limit, which librdkafka would hold against `fetch.max.bytes`.
        shared = {key: value for key, value in self._config.items() if key != "message.max.bytes"}
        # A broker sends a record whole, whatever `fetch.max.bytes` is.
        return Consumer({"receive.message.max.bytes": 2**31 - 1, **settings, **shared, **fixed})

    def producer(self, settings: Mapping[str, Any]) -> Producer:
        # Java's own way from a key to its partition.
        usual = {"partitioner": "murmur2_random", "compression.type": "lz4", "message.max.bytes": MAX_MESSAGE_BYTES}
        return Producer({**usual, **self._config, **settings})

    def create_topic(self, name: str, partitions: int = 1, config: Mapping[str, str] | None = None) -> None:
        """Unless it exists."""
        if name not in self.topic_names():
            with self.explaining():
                topic = NewTopic(name, partitions, config=dict(config or {}))
                error = self._admin.create_topics([topic], request_timeout=self.timeout)[name].exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error

    def send(self, topic: str, key: str, value: str) -> None:
        """To partition 0. It returns once Kafka has the record."""
        errors: list[KafkaError | None] = []
        with self.explaining():
            producer = self.producer({"message.timeout.ms": self.timeout * 1000})
            producer.produce(topic, value, key, 0, lambda error, _: errors.append(error))
            producer.flush()
            if errors[0]:
                raise KafkaException(errors[0])

    def topic_names(self) -> list[str]:
        with self.explaining():
            return sorted(self._admin.list_topics(timeout=self.timeout).topics)

    def describe(self, topics: Sequence[str]) -> dict[str, TopicState]:
        """The state of those topics that exist."""
        # A partition that is new, or between leaders, answers with an error for a moment.
        deadline = time.monotonic() + self.timeout
        with self.explaining():
            while True:
                try:
                    return self._describe(topics)
                except KafkaException:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.2)

    def _describe(self, topics: Sequence[str]) -> dict[str, TopicState]:
        found = {}
        asked = self._admin.describe_topics(TopicCollection(list(topics)), request_timeout=self.timeout)
        for topic, answer in asked.items():
            try:
                found[topic] = answer.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
        partitions = {topic: [partition.id for partition in found[topic].partitions] for topic in found}
        states = {topic: TopicState(str(found[topic].topic_id), {}, {}) for topic in found}
        for topic, number, start in self._offsets(partitions, OffsetSpec.earliest()):
            states[topic].starts[number] = start.offset
        for topic, number, end in self._offsets(partitions, OffsetSpec.latest()):
            states[topic].ends[number] = end.offset
            if end.leader_epoch is not None and end.leader_epoch >= 0:
                states[topic].leader_epochs[number] = end.leader_epoch
        return states

    def _offsets(self, partitions: Mapping[str, Sequence[int]], spec: OffsetSpec) -> Iterator[tuple[str, int, Any]]:
        asked = {TopicPartition(topic, number): spec for topic in partitions for number in partitions[topic]}
        if asked:
            answers = self._admin.list_offsets(
                asked, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=self.timeout
            )
            for partition, answer in answers.items():
                yield partition.topic, partition.partition, answer.result()

    def offsets_at(self, topic: str, state: TopicState, moment: datetime.datetime) -> Offsets:
        with self.explaining():
            spec = OffsetSpec.for_timestamp(int(moment.timestamp() * 1000))
            found = {number: answer.offset for _, number, answer in self._offsets({topic: list(state.ends)}, spec)}
        return {number: state.ends[number] if offset < 0 else offset for number, offset in found.items()}

    def topic_settings(self, topic: str) -> dict[str, str]:
        """Empty if this login may not see them."""
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with self.explaining():
            answer = self._admin.describe_configs([resource], request_timeout=self.timeout)[resource]
            if (error := answer.exception()) and error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                return {}
            return {name: entry.value for name, entry in answer.result().items()}

    def set_topic_setting(self, topic: str, name: str, value: str) -> None:
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        with self.explaining():
            self._admin.incremental_alter_configs([resource], request_timeout=self.timeout)[resource].result()

    def delete_records(self, topic: str, below: Offsets) -> None:
        partitions = [TopicPartition(topic, number, offset) for number, offset in below.items()]
        with self.explaining():
            for answer in self._admin.delete_records(partitions, request_timeout=self.timeout).values():
                answer.result()

    def sample(self, ranges: Ranges, per_partition: int) -> list[Message]:
        """The first committed records of each range."""
        wanted = {lane: per_partition for lane, (start, end) in ranges.items() if start < end}
        if not wanted:
            return []
        messages = []
        reader = {"group.id": "lakehouse", "enable.auto.commit": False, "enable.partition.eof": True}
        reader |= {"fetch.wait.max.ms": 10, "queued.min.messages": per_partition, "auto.offset.reset": "earliest"}
        with self.explaining(), contextlib.closing(self.consumer(reader)) as consumer:
            consumer.assign([TopicPartition(*lane, ranges[lane][0]) for lane in wanted])
            while wanted and (message := consumer.poll(self.timeout)) is not None:
                lane = (message.topic() or "", message.partition() or 0)
                if lane not in wanted:
                    continue
                ended = message.error() is not None or (message.offset() or 0) >= ranges[lane][1]
                if not ended:
                    messages.append(message)
                    wanted[lane] -= 1
                if ended or not wanted[lane]:
                    consumer.pause([TopicPartition(*lane)])
                    del wanted[lane]
        return messages

"""Finds where a partition was cut and filled again, by the leader epochs of its records."""

from __future__ import annotations

import bisect
import contextlib

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from lakehouse_orchestration.sources.kafka import Kafka, Offsets, TopicState
from lakehouse_orchestration.sources.offsets import TopicProgress

_SETTINGS = {
    "group.id": "lakehouse",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_uncommitted",
    "fetch.wait.max.ms": 10,
    "queued.min.messages": 1,
}
# A quiet table is looked at every few seconds, and notes a new leader only when it next lands. So for each topic id
# and partition: the saved offset, the saved epoch and the leader's with which it was last found whole.
_found_whole: dict[tuple[str, int], tuple[int, int, int]] = {}


def refilled_from(kafka: Kafka, topic: str, saved: TopicProgress, state: TopicState) -> Offsets:
    """For each such partition, the first offset that was read and now has another record.

    All that was read had been written by the saved epoch. So a record of a later one among those offsets is new.
    """
    cuts = {}
    for partition, epoch in saved.leader_epochs.items() if saved.id == state.id else ():
        question = saved.offsets.get(partition, 0), epoch, state.leader_epochs.get(partition, -1)
        if question[2] <= epoch or _found_whole.get((state.id, partition)) == question:
            continue
        read = range(state.starts[partition], question[0])
        with kafka.explaining(), contextlib.closing(kafka.consumer(_SETTINGS)) as consumer:
            # Else the consumer learns where a topic is only on a timer, once a second.
            consumer.list_topics(topic, kafka.timeout)
            cut = _first_after_epoch(consumer, (topic, partition), read, epoch, kafka.timeout)
        if cut is not None:
            cuts[partition] = cut
        elif state.ends[partition] >= read.stop:
            _found_whole[state.id, partition] = question
    return cuts


def _first_after_epoch(consumer: Consumer, lane: tuple[str, int], read: range, epoch: int, timeout: int) -> int | None:
    def record_from(offset: int) -> Message | None:
        """Compaction and the markers of transactions leave offsets with no record."""
        consumer.assign([TopicPartition(*lane, offset)])
        if (message := consumer.poll(timeout)) is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "it sent none of the records asked for"))
        if (error := message.error()) and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        # Past the end of a log that was cut, the consumer starts from its beginning.
        return message if not error and message.offset() in range(offset, read.stop) else None

    def has_no_old_record(offset: int) -> bool:
        message = record_from(offset)
        return message is None or (message.leader_epoch() or 0) > epoch

    if not read or not has_no_old_record(read[-1]):
        return None
    first = read[bisect.bisect_left(read, True, hi=len(read) - 1, key=has_no_old_record)]
    return None if record_from(first) is None else first

"""What Debezium says of its snapshots, in a topic of their own. Its offsets do not tell a whole one from a lost one."""

from __future__ import annotations

import json
from collections.abc import Iterable

from lakehouse_orchestration.config.mirror import Mirror
from lakehouse_orchestration.sources.kafka import Kafka


def next_offset(kafka: Kafka, mirror: Mirror) -> int:
    state = kafka.describe([mirror.notifications]).get(mirror.notifications)
    return state.ends[0] if state else 0


def notifications_from(kafka: Kafka, mirror: Mirror, start: int) -> dict[int, bytes]:
    """By their offsets."""
    end = next_offset(kafka, mirror)
    messages = kafka.sample({(mirror.notifications, 0): (start, end)}, end - start)
    return {message.offset() or 0: message.value() or b"" for message in messages}


def has_completed(notifications: Iterable[bytes], label: str) -> bool:
    """Whether a full snapshot has read the table and then ended well.

    They are searched and not parsed, since `connector.settings` can choose any converter.
    """
    spellings, was_read = (label.encode(), json.dumps(label, ensure_ascii=False)[1:-1].encode()), False
    for text in (text for text in notifications if b"Initial Snapshot" in text):
        if b"TABLE_" in text or b"IN_PROGRESS" in text:
            was_read = was_read or any(spelling in text for spelling in spellings)
        elif b"COMPLETED" in text and was_read:
            return True
        else:
            was_read = False
    return False

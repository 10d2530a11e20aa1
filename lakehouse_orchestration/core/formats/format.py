"""What the decoder needs to know of a format. Each format's file has one of these, as `FORMAT`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.comparison import Mask
from lakehouse_orchestration.core.formats.envelope import Documents, Envelope, KafkaKey
from lakehouse_orchestration.core.json_values import ABSENT
from lakehouse_orchestration.core.objects import Objects


@dataclass(frozen=True)
class Format:
    envelope: Callable[[Table, Documents], Envelope]
    is_own: Callable[[Objects], Mask]
    # What the Kafka key says of the row's key.
    key: Callable[[KafkaKey], KafkaKey] = lambda key: key
    # The field of a record that lists the columns of the primary key.
    key_names: str | None = None
    # Where a record names its source table, in a format whose topics may hold several: the path of each part.
    table_name: Sequence[Sequence[str]] = ()
    # The Connect fields of a record's rows, in a format that has its own way of giving their types.
    described: Callable[[Any], list[Any]] = lambda _: []


def no_key(_: KafkaKey) -> KafkaKey:
    """For a format whose Kafka key is not the key of its row."""
    return KafkaKey(None, ABSENT)

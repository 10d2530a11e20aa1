"""Sends the shop's records to Kafka. Only the spells of trading are kept: the seed gives the rest again."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from lakehouse_orchestration.demo.shop import TOPICS, Shop
from lakehouse_orchestration.demo.wire import Message, milliseconds

_FIRST_STEPS, _LATER_STEPS, _LIVE_STEPS = 8000, 1000, 40
_SPELLS, SECURITY = "spells.jsonl", "LAKEHOUSE_SHOP_KAFKA"


class Trader:
    def __init__(self, broker: str, folder: Path, security: Mapping[str, Any] | None = None) -> None:
        client = {"bootstrap.servers": broker, "log_level": 0, **(security or {})}
        self.shop, self._spells = Shop(), folder / _SPELLS
        self._producer = Producer(client | {"enable.idempotence": True})
        self._until: datetime.datetime | None = None
        admin = AdminClient(client)
        for made in admin.create_topics([NewTopic(topic, 2) for topic in TOPICS]).values():
            # It is there already.
            with contextlib.suppress(KafkaException):
                made.result()
        unconfirmed: list[Message] = []
        for line in self._spells.read_text().splitlines() if self._spells.exists() else ():
            unconfirmed = self._play(*json.loads(line)) if line.endswith("]") else []
        self._send(unconfirmed)

    def _play(self, steps: int, start: str, end: str) -> list[Message]:
        self._until = datetime.datetime.fromisoformat(end)
        return self.shop.trade(steps, datetime.datetime.fromisoformat(start), self._until)

    def _note(self, line: str) -> None:
        with self._spells.open("a") as spells:
            spells.write(f"{line}\n")

    def _send(self, messages: list[Message]) -> None:
        for message in messages:
            self._producer.produce(message.topic, message.value, message.key, timestamp=milliseconds(message.at))
        if self._producer.flush(120):
            raise ConnectionError("The broker did not take the shop's records.")
        self._note("sent")

    def trade(self, steps: int) -> None:
        """Up to now. A first spell covers the past week."""
        now = datetime.datetime.now(datetime.UTC)
        start = self._until or now - datetime.timedelta(days=7)
        spell = (steps if self._until else _FIRST_STEPS, start.isoformat(), max(start, now).isoformat())
        self._note(json.dumps(spell))
        self._send(self._play(*spell))


def has_traded(folder: Path) -> bool:
    return (folder / _SPELLS).exists()


def trade(broker: str, folder: Path, security: Mapping[str, Any] | None = None) -> Shop:
    trader = Trader(broker, folder, security)
    trader.trade(_LATER_STEPS)
    return trader.shop


if __name__ == "__main__":
    live = Trader(sys.argv[1], Path(sys.argv[2]), json.loads(os.environ.get(SECURITY, "{}")))
    while True:
        time.sleep(2)
        live.trade(_LIVE_STEPS)

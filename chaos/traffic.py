"""A seeded source table that keeps changing, sent as Debezium would, with some records repeated or cut short."""

import contextlib
import datetime
import random
import threading

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from lakehouse_orchestration.demo.wire import change

TOPIC = "shop.public.accounts"


class Traffic(threading.Thread):
    def __init__(self, broker, seed):
        super().__init__(daemon=True)
        self.rows, self.sent, self._failures = {}, 0, []
        self.columns, self.clock_error, self._erased = ["id", "balance"], datetime.timedelta(), set()
        self._random, self._stopping, self._lsn = random.Random(seed), threading.Event(), 0
        self._sending = threading.Lock()
        admin = AdminClient({"bootstrap.servers": broker})
        admin.create_topics([NewTopic(TOPIC, 2)])[TOPIC].result()
        patient = {"enable.idempotence": True, "message.timeout.ms": 0, "reconnect.backoff.max.ms": 500}
        self._producer = Producer({"bootstrap.servers": broker, "log_level": 0} | patient)

    def add_column(self):
        self.columns = [*self.columns, f"extra_{len(self.columns)}"]

    def erase(self, rng):
        """A key that the lake is to forget. The source goes on changing it."""
        self._erased.add(key := rng.choice(sorted(self.rows.copy().keys() - self._erased)))
        return key

    def expected(self):
        kept = (row for key, row in sorted(self.rows.items()) if key not in self._erased)
        return [dict.fromkeys(self.columns) | row for row in kept]

    def _send(self, key, value):
        self.sent += 1
        self._producer.produce(TOPIC, value, key, on_delivery=lambda error, _: error and self._failures.append(error))

    def _change(self):
        key, luck, self._lsn = self._random.randrange(2000), self._random.random(), self._lsn + 8
        row = None if key in self.rows and luck < 0.1 else dict.fromkeys(self.columns, self._lsn) | {"id": key}
        operation = "d" if row is None else "u" if key in self.rows else "c"
        at = datetime.datetime.now(datetime.UTC) + self.clock_error
        message = change("accounts", operation, {"id": key}, row, self._lsn, at)
        self._send(message.key, message.value)
        if row is None:
            del self.rows[key]
            self._send(message.key, None)
        else:
            self.rows[key] = row
        if luck > 0.99:
            self._send(message.key, message.value if luck > 0.995 else message.value[:30])

    def run(self):
        while not self._stopping.wait(0.2):
            with self._sending:
                for _ in range(20):
                    self._change()
            self._producer.poll(0)

    @contextlib.contextmanager
    def paused(self):
        with self._sending:
            assert self._producer.flush(300) == 0 and not self._failures, self._failures
            yield

    def stop(self):
        self._stopping.set()

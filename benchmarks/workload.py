"""Debezium changes to an orders table, about 450 bytes each, and a project that reads them."""

import base64
import json
import subprocess
import sys
import time

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from lakehouse_orchestration.engine.broker import ensure_broker
from lakehouse_orchestration.project.loading import load_project

COLUMNS = {"id": "bigint", "customer_id": "bigint", "amount": "decimal(12,2)", "status": "string", "revision": "bigint"}
ONE_RULE = [{"name": "amount_not_negative", "sql": "amount >= 0"}]
_VALUE = (
    '{"before":null,"after":{"id":%d,"customer_id":%d,"amount":"%s","status":"placed","revision":%d},"source":{"version":'
    '"3.6.1.Final","connector":"postgresql","name":"shop","ts_ms":%d,"snapshot":"false","db":"shop","sequence":'
    '"[\\"%d\\",\\"%d\\"]","schema":"public","table":"orders","txId":%d,"lsn":%d,"xmin":null,"origin":null,'
    '"origin_lsn":null},"transaction":null,"op":"%s","ts_ms":%d,"ts_us":%d000}'
)
_AMOUNTS = [base64.b64encode(cents.to_bytes(2)).decode() for cents in range(1000, 2000)]


class Bench:
    def __init__(self, root):
        self.root, self._lsn = root, 10**9
        (root / "tables").mkdir(parents=True, exist_ok=True)
        (root / "lakehouse.yaml").touch()
        self.broker = ensure_broker(load_project(root))
        self._producer = Producer(
            {"bootstrap.servers": self.broker, "linger.ms": 20, "log_level": 0, "compression.type": "lz4"}
        )

    def declare(self, name, rules=ONE_RULE):
        """With its topic and its empty tables."""
        admin = AdminClient({"bootstrap.servers": self.broker})
        admin.create_topics([NewTopic(name, 2)])[name].result()
        table = {"source": {"topic": name, "format": "debezium"}, "key": ["id"], "columns": COLUMNS, "rules": rules}
        (self.root / "tables" / f"{name}.yaml").write_text(json.dumps(table))
        self.sync(name)

    def produce(self, topic, keys, operation):
        now = int(time.time() * 1000)
        for count, key in enumerate(keys):
            lsn = self._lsn = self._lsn + 8
            value = _VALUE % (
                key,
                key % 9973,
                _AMOUNTS[lsn // 8 % 1000],
                lsn,
                now,
                lsn - 1,
                lsn,
                lsn // 8,
                lsn,
                operation,
                now,
                now,
            )
            self._producer.produce(topic, value, f'{{"id":{key}}}', partition=key % 2)
            if count % 50_000 == 0:
                self._producer.flush()
        self._producer.flush()

    def command(self, *arguments):
        return [sys.executable, "-m", "lakehouse_orchestration", "--project", str(self.root), *arguments]

    def sync(self, name):
        """The seconds that the whole command takes."""
        start = time.perf_counter()
        ended = subprocess.run(self.command("sync", name), capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stderr
        return time.perf_counter() - start

    def silver(self, name):
        return self.root / "lake" / "silver" / name

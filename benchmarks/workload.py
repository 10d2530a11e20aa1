"""Debezium changes to an orders table, about 450 bytes each, and a project that reads them."""

import base64
import contextlib
import json
import os
import subprocess
import sys
import time

import psutil
import pyarrow
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic
from deltalake import DeltaTable, QueryBuilder

from lakehouse_orchestration.ingest.open_table import open_for_write
from lakehouse_orchestration.sources.broker import ensure_broker
from lakehouse_orchestration.spark.connect_server import engine_server
from lakehouse_orchestration.spark.servers import Server
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.commits import copied
from lakehouse_orchestration.storage.project import load_project
from lakehouse_orchestration.tables.progress import SilverProgress

# For each table file, such as {"change_feed": true}.
MORE_KEYS = json.loads(os.environ.get("BENCH_TABLE", "{}"))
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
        self.root, self._lsn, self._commands = root, 10**9, []
        # For each command that is started, such as its environment.
        self.process_options = {}
        (root / "tables").mkdir(parents=True, exist_ok=True)
        (root / "lakehouse.yaml").touch()
        self.project = load_project(root)
        self.broker = ensure_broker(self.project)
        settings = {"linger.ms": 20, "log_level": 0, "compression.type": "lz4", "enable.idempotence": True}
        self._producer = Producer({"bootstrap.servers": self.broker} | settings)

    def send(self, topic, records):
        for key, value in records:
            self._producer.produce(topic, value, key)
        self._producer.flush()

    def create_topic(self, name):
        admin = AdminClient({"bootstrap.servers": self.broker, "log_level": 0})
        admin.create_topics([NewTopic(name, 2)])[name].result()

    def declare(self, name, rules=ONE_RULE, source=None, **keys):
        """With a topic of its name, which is empty."""
        self.create_topic(name)
        source = source or {"topic": name, "format": "debezium"}
        table = {"source": source, "key": ["id"], "columns": COLUMNS, "rules": rules} | keys | MORE_KEYS
        (self.root / "tables" / f"{name}.yaml").write_text(json.dumps(table))

    @contextlib.contextmanager
    def settings(self, **given):
        (self.root / "lakehouse.yaml").write_text(json.dumps(given))
        try:
            yield
        finally:
            self.forget_tables()
            (self.root / "lakehouse.yaml").write_text("")

    def forget_tables(self):
        for file in self.root.glob("tables/*"):
            file.unlink()

    def produce(self, topic, keys, operation, wait=True, encode=str):
        """`encode` turns a record's JSON into what is sent."""
        now = int(time.time() * 1000)
        for count, key in enumerate(keys, 1):
            lsn = self._lsn = self._lsn + 8
            row = (key, key % 9973, _AMOUNTS[lsn // 8 % 1000], lsn)
            value = _VALUE % (*row, now, lsn - 1, lsn, lsn // 8, lsn, operation, now, now)
            self._producer.produce(topic, encode(value), f'{{"id":{key}}}', partition=key % 2)
            if count % 50_000 == 0:
                self._producer.flush()
        self._producer.flush() if wait else self._producer.poll(0)

    def fill_silver(self, name, count, columns, rows_a_file=100_000):
        """Rows made by SQL from `id`, straight into silver, for a benchmark that is not about ingest."""
        project = load_project(self.root)
        with contextlib.closing(Engine(project)) as engine, open_for_write(engine, project.table(name)) as context:
            given = {"id": "id", "_position": "struct(0L, array(0L), timestamp_millis(0), '', 0, id, 0L)"} | columns
            silver = context.store["silver"]
            typed = [
                f"CAST({given.get(each, 'NULL')} AS {kind}) AS {each}" for each, kind in silver.log.columns.items()
            ]
            writer = engine.spark.range(count).selectExpr(*typed).write.option("maxRecordsPerFile", rows_a_file)
            writer.format("delta").mode("append").save(str(silver.path))
            silver.refresh()
            context.progress.revision += 1
            context.store.save_progress()

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "lakehouse_orchestration", "--project", str(self.root), *arguments]
        self._commands.append(psutil.Popen(command, text=True, **self.process_options, **options))
        return self._commands[-1]

    def run(self, *arguments):
        """The seconds that the whole command takes."""
        start = time.perf_counter()
        command = self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.output = command.communicate()[0]
        assert command.returncode == 0, self.output
        return time.perf_counter() - start

    def sync(self, name):
        return self.run("sync", name, "--no-gold")

    @contextlib.contextmanager
    def streaming(self, *names):
        with self.start("stream", *names, stderr=subprocess.DEVNULL) as stream:
            try:
                # Its start is no part of any batch.
                time.sleep(5)
                yield stream
            finally:
                stream.terminate()

    @contextlib.contextmanager
    def daemon(self):
        self.run("up")
        try:
            time.sleep(15)
            yield
        finally:
            Server("Dagster", self.project.runtime / "ui").stop()

    def processes(self):
        """The commands that are running, and the engine if one of them has started it."""
        running = [engine_server(self.project).process(), *self._commands]
        return [each for each in running if each and each.is_running()]

    def silver(self, name):
        return self.project.storage / "silver" / name

    def delta(self, name, layer="silver"):
        return DeltaTable(self.project.storage / layer / name)

    def progress(self, name):
        """From the copy beside the log, which is cheap to ask often."""
        return SilverProgress(**copied(self.silver(name)).get("note", {}))

    def pause_marker(self, name):
        return self.project.state / "tables" / name / "paused"

    @staticmethod
    def select(table, query):
        return pyarrow.table(QueryBuilder().register("t", table).execute(query).read_all())

    def count(self, name):
        return self.select(self.delta(name), "SELECT count(*) FROM t")[0][0].as_py()

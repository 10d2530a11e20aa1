"""The native script: confluent-kafka, DuckDB and delta-rs, with no bronze, exactly-once, deletes or checks."""

import time

import duckdb
import pyarrow
from confluent_kafka import Consumer, TopicPartition
from deltalake import DeltaTable, write_deltalake

_NEWEST = """
    SELECT id, customer_id, (('0x' || hex(from_base64(amount)))::bigint / 100)::decimal(12,2) AS amount,
        status, revision
    FROM (SELECT unnest(from_json(value, '{"after":{"id":"bigint","customer_id":"bigint","amount":"varchar",
        "status":"varchar","revision":"bigint"},"source":{"lsn":"bigint"}}'), recursive := true) FROM records)
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY lsn DESC) = 1"""


class Native:
    def __init__(self, broker, topic, path):
        self.path = path
        self._settings = {
            "bootstrap.servers": broker,
            "group.id": "native",
            "enable.auto.commit": False,
            "fetch.queue.backoff.ms": 10,
        }
        self._next = [TopicPartition(topic, number, 0) for number in range(2)]

    def catch_up(self, count):
        start, values, consumer = time.perf_counter(), [], Consumer(self._settings)
        consumer.assign(self._next)
        while len(values) < count:
            values += [message.value() for message in consumer.consume(min(10_000, count - len(values)), 5)]
        self._next = consumer.position(self._next)
        rows = (
            duckdb.connect()
            .register("records", pyarrow.table({"value": pyarrow.array(values, pyarrow.string())}))
            .sql(_NEWEST)
            .to_arrow_table()
        )
        if self.path.exists():
            DeltaTable(self.path).merge(
                rows, "t.id = s.id", "s", "t"
            ).when_matched_update_all().when_not_matched_insert_all().execute()
        else:
            write_deltalake(self.path, rows)
        seconds = time.perf_counter() - start
        consumer.close()
        return seconds

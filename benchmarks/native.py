"""The native script: confluent-kafka, DuckDB and delta-rs, with no bronze, exactly-once, deletes or checks."""

import pathlib
import sys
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


def merge(folder, topic, rows):
    if (folder / topic).exists():
        merger = DeltaTable(folder / topic).merge(rows, "t.id = s.id", "s", "t")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()
    else:
        write_deltalake(folder / topic, rows)


def serve(write):
    """For each `topic count` on standard input, hand the newest rows to `write`, and print the seconds."""
    settings = {"bootstrap.servers": sys.argv[1], "group.id": "native", "enable.auto.commit": False}
    positions = {}
    for topic, count in map(str.split, sys.stdin):
        start, values, consumer = time.perf_counter(), [], Consumer(settings | {"fetch.queue.backoff.ms": 10})
        lanes = positions.get(topic) or [TopicPartition(topic, number, 0) for number in range(2)]
        consumer.assign(lanes)
        while len(values) < int(count):
            values += [message.value() for message in consumer.consume(min(10_000, int(count) - len(values)), 5)]
        positions[topic] = consumer.position(lanes)
        records = pyarrow.table({"value": pyarrow.array(values, pyarrow.string())})
        write(
            pathlib.Path(sys.argv[2]),
            topic,
            duckdb.connect().register("records", records).sql(_NEWEST).to_arrow_table(),
        )
        print(time.perf_counter() - start, flush=True)
        consumer.close()


if __name__ == "__main__":
    serve(merge)

"""A published topic equals its table, with each change once, for a plain consumer and for Flink."""

import contextlib
import json
import pathlib
import random
import signal
import subprocess
import sys
from collections import Counter

import pytest
from confluent_kafka import Consumer, TopicPartition

from lakehouse_orchestration import connect
from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.gold.outputs import all_outputs
from lakehouse_orchestration.spark.jars import fetch
from lakehouse_orchestration.spark.java import cache_folder
from lakehouse_orchestration.upkeep.readers import readers_of

import outside_servers
from folders import SUPPORT
from lake import wait_for

# `sync`, killed once the broker has the records of its first transaction and before that commits.
KILLED_SYNC = """
import os, confluent_kafka
class Dying(confluent_kafka.Producer):
    def commit_transaction(self, *_):
        self.flush()
        os.kill(os.getpid(), 9)
confluent_kafka.Producer = Dying
from lakehouse_orchestration.cli.main import main
main()
"""


def declare(lake, name="t", columns=None, form="upsert", **keys):
    publish = {"topic": lake.topic(f"{name}-out"), "format": form, "partitions": 2}
    lake.declare(name, columns or {"id": "int", "v": "string"}, publish=publish, **keys)


def publish(lake):
    for output in all_outputs(lake.engine):
        with contextlib.closing(output):
            output.update()


def sync_and_die(lake, name):
    with lake.start("sync", name, command=[sys.executable, "-c", KILLED_SYNC]) as killed:
        assert killed.wait() == -signal.SIGKILL, killed.stdout.read()


def messages(lake, name="t", partitions=2, isolation="read_committed"):
    settings = {"group.id": "test", "enable.partition.eof": True, "isolation.level": isolation, "fetch.wait.max.ms": 10}
    found = []
    with contextlib.closing(
        Consumer(settings | {"bootstrap.servers": lake.settings["kafka"]["bootstrap_servers"]})
    ) as own:
        own.assign([TopicPartition(lake.topic(f"{name}-out"), number, 0) for number in range(partitions)])
        while partitions:
            if (message := own.poll(30)).error():
                partitions -= 1
            else:
                found.append((json.loads(message.key()), message.value() and json.loads(message.value())))
    return found


def by_key(found, column="id"):
    keys = {key[column] for key, _ in found}
    return {each: [value for key, value in found if key[column] == each] for each in keys}


def test_each_change_is_sent_once_through_a_kill_a_rebuild_and_a_rewind(lake, any_engine):
    declare(lake, form="debezium", key=["id"], delete_when="gone")
    a, b, c = ({"id": 1, "v": each} for each in "abc")
    lake.sync("t", [a, {"id": 2, "v": "x"}, {"id": 3, "v": "same"}])
    publish(lake)
    version = lake.delta("t").version()
    assert [each.version for each in readers_of(lake.project, lake.store("t")["silver"].log)] == [version]
    lake.sync("t", [b, {"id": 2, "gone": True}, {"id": 3, "v": "same"}, {"id": 4}])
    lake.sync("t", [c, {"id": 4, "gone": True}])
    sync_and_die(lake, "t")
    publish(lake)
    lake.run("backfill", "t", "--full")
    lake.run("rewind", "t", "--to", version, "--yes")

    def change(op, before, after):
        return {"before": before, "after": after, "op": op}

    second, sent = {"id": 2, "v": "x"}, messages(lake)
    assert by_key(sent) == {
        1: [change("c", None, a), change("u", a, c), change("u", c, a)],
        2: [change("c", None, second), change("d", second, None), None, change("c", None, second)],
        3: [change("c", None, {"id": 3, "v": "same"})],
    }
    assert len(messages(lake, isolation="read_uncommitted")) == len(sent) + 3


def test_rows_with_no_key_are_keyed_by_their_record_and_a_foreign_topic_is_left_alone(lake):
    declare(lake)
    for _ in range(2):
        lake.sync("t", [{"id": 1}])
        publish(lake)
    assert sorted(key["_record"] for key, _ in messages(lake)) == [f"{lake.topic('t')}[0]@{n}" for n in (0, 1)]
    lake.create_topic("other-out")
    lake.produce("other-out", [{"id": 1}])
    lake.redeclare("t", publish={"topic": lake.topic("other-out")})
    with pytest.raises(NeedsDecision, match="has records from elsewhere"):
        publish(lake)


@pytest.mark.slow
def test_a_gold_model_is_published_and_an_erasure_reaches_every_output(lake):
    features = {"seen": {"key": "who", "time": "at", "latest": "email"}}
    columns = {"id": "int", "who": "string", "email": "string", "at": "timestamp"}
    declare(lake, columns=columns, form="debezium", key=["id"], subject="who", features=features)
    meta = {"publish": {"topic": lake.topic("counts-out"), "key": ["who"]}}
    model = (
        "{{ incremental_by_key('who', t='who') }} select who, count(*) as n from {{ source('silver', 't') }} group by 1"
    )
    lake.write_models(
        {"counts": model, "models.yml": json.dumps({"models": [{"name": "counts", "config": {"meta": meta}}]})}
    )
    for rows in ([(1, "ann"), (2, "bob")], [(3, "bob")]):
        lake.produce("t", [{"id": n, "who": who, "email": f"{who}@example.com", "at": "2026-01-01"} for n, who in rows])
        lake.run("sync")
    assert "0 rows name the subject; 0 files have such a text" in lake.run("erase", "--subject", "ann", "--yes").stdout
    assert by_key(messages(lake))[1][1:] == [{"before": {"id": 1}, "after": None, "op": "d"}, None]
    counts = by_key(messages(lake, "counts", 1), "who")
    assert counts == {"ann": [{"who": "ann", "n": 1}, None], "bob": [{"who": "bob", "n": 1}, {"who": "bob", "n": 2}]}
    with connect(lake.root) as client:
        assert [each.found for each in client.features("seen", ["ann", "bob"])] == [False, True]
    assert not any(b"ann@" in path.read_bytes() for path in lake.project.runtime.glob("features/*"))
    assert "PRIMARY KEY (`who`)" in lake.run("flink-ddl", "counts").stdout


def flink(folder, statements):
    libraries = cache_folder() / "flink-1.20.3"
    if not libraries.exists():
        install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--target", f"{libraries}.new"]
        subprocess.run([*install, "apache-flink-libraries==1.20.3"], check=True)
        pathlib.Path(f"{libraries}.new").rename(libraries)
    connector = fetch("flink-kafka", ["org.apache.flink:flink-sql-connector-kafka:3.2.0-1.19"])
    (folder / "job.sql").write_text(statements)
    java = [*outside_servers.JAVA, "-Xmx700m", "--add-opens=java.base/java.util=ALL-UNNAMED"]
    java += ["-cp", f"{libraries}/pyflink/lib/*:{connector}/*", SUPPORT / "FlinkJob.java"]
    return outside_servers.running([*java, "job.sql"], folder, "+I ")


@pytest.mark.services
def test_flink_reads_what_silver_has_after_a_publisher_was_killed_in_a_transaction(lake, tmp_path):
    columns = {"id": "int", "price": "decimal(9,2)", "at": "timestamp", "day": "date", "ratio": "double"}
    columns |= {"place": "struct<tags:array<string>>", "raw": "binary"}
    forms, rng = ("upsert", "debezium"), random.Random(19)
    for form in forms:
        declare(lake, form, columns, form, key=["id"], delete_when="gone")

    def change():
        n = rng.randrange(1, 9999)
        row = {
            "id": rng.randrange(60),
            "price": f"{n / 100:.2f}",
            "at": f"2026-01-01T00:00:00.{n:06}Z",
            "day": "2026-02-03",
        }
        return row | {"ratio": "-Infinity", "place": {"tags": [f"é{n}"]}, "raw": "YWI=", "gone": rng.random() < 0.3}

    def write():
        for form in forms:
            lake.sync(form, [change() for _ in range(50)])

    write()
    publish(lake)
    cells = "CAST(id AS STRING), CAST(price AS STRING), DATE_FORMAT(`at`, 'yyyy-MM-dd HH:mm:ss')"
    cells += ", RIGHT(CAST(`at` AS STRING), 6)"
    cells += ", CAST(`day` AS STRING), CAST(ratio AS STRING), REPLACE(place.tags[1], 'é', 'e'), DECODE(`raw`, 'UTF-8')"
    query = " UNION ALL ".join(f"SELECT CONCAT_WS('|', '{form}', {cells}) FROM `{form}`" for form in forms)

    def in_flink():
        rows = Counter()
        for line in (tmp_path / "server.log").read_text().splitlines():
            rows[line[3:]] += {"+": 1, "-": -1}.get(line[:1], 0) if line[1:3] in ("I ", "U ", "D ") else 0
        return {row: count for row, count in rows.items() if count}

    with flink(tmp_path, "".join(lake.run("flink-ddl", form).stdout for form in forms) + query):
        write()
        for form in forms:
            sync_and_die(lake, form)
        write()
        publish(lake)
        expected = {
            f"{form}|{key}|{price}|2026-01-01 00:00:00|{at:%f}|2026-02-03|-Infinity|e{place['tags'][0][1:]}|ab": 1
            for form in forms
            for key, price, at, place in lake.rows(form, "id", "price", "at", "place")
        }
        with contextlib.suppress(AssertionError):
            wait_for(lambda: in_flink() == expected, 60)
        assert in_flink() == expected and len(expected) > 50

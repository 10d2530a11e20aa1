"""Bronze holds each committed record once, whatever the topic has been through."""

import datetime
import logging

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.operations.backlog import backlog_now
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.servers import free_port

from lake import Record, wait_for

COLUMNS = {"id": "int", "v": "string"}


def rows(keys, value="a", **place):
    return [Record({"id": key, "v": value}, **place) for key in keys]


def backlog(lake, name):
    return backlog_now(lake.store(name), lake.project.table(name), Kafka(lake.project))


def expire(lake, name, below):
    for answer in lake.admin.delete_records([TopicPartition(lake.topic(name), 0, below)]).values():
        answer.result()


def test_only_committed_records_land_and_markers_leave_no_lag(lake):
    lake.declare("t", COLUMNS)
    producer = lake.producer(**{"transactional.id": lake.topic("t")})
    producer.init_transactions()
    for key, end in ((1, producer.commit_transaction), (2, producer.abort_transaction), (3, bool)):
        producer.begin_transaction()
        lake.produce("t", rows([key]), producer)
        end()
    lake.sync("t")
    assert lake.rows("t", "id") == [1]
    producer.abort_transaction()
    wait_for(lambda: backlog(lake, "t").unread)
    assert backlog(lake, "t").lag_seconds == 0
    lake.sync("t")
    assert (lake.rows("t", "offset", layer="bronze"), backlog(lake, "t").unread) == ([0], 0)


def test_a_backlog_lands_in_bounded_batches_and_an_added_partition_is_read_from_its_start(lake):
    lake.declare(
        "t",
        {"id": "int", "region": {"type": "string", "nullable": True}, "v": "string"},
        key=["id", "region"],
        source={"batch_records": 30},
    )
    # The second record's clock is behind, but within a partition the offset decides.
    records = [
        *rows([1], "old", timestamp=5000),
        *rows([1], "newer", timestamp=1000),
        *rows(range(2, 50), timestamp=2000),
    ]
    assert lake.land("t", records).batches == [1, 2]
    lake.admin.create_partitions([NewPartitions(lake.topic("t"), 2)])[lake.topic("t")].result()
    wait_for(lambda: len(Kafka(lake.project).describe([lake.topic("t")])[lake.topic("t")].ends) == 2)
    lake.sync("t", rows([49], "moved", partition=1, timestamp=6000))
    found = lake.rows("t", "id", "region", "v")
    assert (len(found), found[0], found[-1]) == (49, (1, None, "newer"), (49, None, "moved"))


def test_an_empty_value_and_a_missing_one_stay_apart(lake):
    lake.declare("t", COLUMNS)
    values = [None, b"", b"\0a", None, b"", b"b", *[None] * 9, b""]
    lake.land("t", [Record(value, headers={"h": b"x"} if value == b"b" else {}) for value in values])
    assert lake.rows("t", "offset", "value", layer="bronze") == list(enumerate(values))
    headers = dict(lake.rows("t", "offset", "headers", layer="bronze"))
    assert headers == dict.fromkeys(range(len(values))) | {5: [{"key": "h", "value": b"x"}]}


def test_tombstones_delete_by_their_key_on_a_compacted_topic(lake):
    lake.create_topic("t", **{"cleanup.policy": "compact"})
    lake.declare("t", {"id": "string", "v": "string"}, key=["id"], source={"topic": lake.topic("t")})
    keys = [b"plain", b'"quoted"', b'{"id":"object"}', b"1.10"]
    created = [Record({"v": "a"}, key) for key in [*keys, b"kept"]]
    lake.sync("t", [*created, *(Record(None, key) for key in keys)])
    assert lake.rows("t", "id") == ["kept"]


def test_expired_offsets_and_a_recreated_topic_stop_the_table_until_accepted(lake):
    lake.declare("t", COLUMNS, key=["id"])
    lake.land("t", rows(range(4), timestamp=9000))
    lake.produce("t", rows(range(4, 10)))
    expire(lake, "t", 9)
    with pytest.raises(NeedsDecision, match=r"offsets 4 to 8 .* expired.*lakehouse accept t"):
        lake.land("t")
    assert "offsets 4 to 8" in lake.run("accept", "t").stdout
    lake.land("t")

    lake.admin.delete_topics([lake.topic("t")])[lake.topic("t")].result()
    wait_for(lambda: not Kafka(lake.project).describe([lake.topic("t")]))
    with pytest.raises(NeedsDecision, match="no longer exists"):
        lake.land("t")
    lake.create_topic("t")
    # More records than before, and with an older clock.
    lake.produce("t", rows(range(12), "new", timestamp=1000))
    with pytest.raises(NeedsDecision, match="deleted and created again"):
        lake.land("t")
    lake.run("accept", "t")
    lake.sync("t")
    assert lake.rows("t", "v") == ["new"] * 12
    report = lake.verify("t")
    assert (report.damage, report.records, len(report.notes)) == ([], 17, 3)
    assert "Kafka still has 12 of the 17 records" in report.notes[-1].what


def test_where_a_first_run_starts(lake, caplog):
    noon = datetime.datetime(2026, 1, 1, 12, tzinfo=datetime.UTC)
    lake.create_topic("all")
    for hours in range(-2, 2):
        lake.produce("all", rows([hours], timestamp=int(noon.timestamp() + hours * 3600) * 1000))
    expire(lake, "all", 1)
    for name, start in (("first", "earliest"), ("last", "latest"), ("noon", noon.isoformat())):
        lake.declare(name, COLUMNS, source={"topic": lake.topic("all"), "start": start})
    with caplog.at_level(logging.WARNING):
        assert [lake.land(name).records for name in ("first", "last", "noon")] == [3, 0, 2]
    assert [each.message[:5] for each in caplog.records if "rows may be missing" in each.message] == ["first"]
    lake.produce("all", rows([9]))
    assert lake.land("last").records == 1


def test_the_first_sync_makes_every_table_even_before_the_topic_exists(lake):
    lake.declare("t", COLUMNS, key=["id"], history=True, partitions=0)
    assert "does not exist yet" in lake.run("sync").stderr
    tables = [("t", "bronze"), ("t", "silver"), ("t_history", "silver"), ("t", "quarantine")]
    assert [len(lake.delta(*table).to_pyarrow_table(engine="datafusion")) for table in tables] == [0] * 4


def test_a_broker_that_is_down_fails_the_run_and_says_where_it_looked(lake):
    lake.declare("t", COLUMNS, partitions=0)
    address = f"127.0.0.1:{free_port()}"
    lake.configure(kafka={"bootstrap_servers": address, "timeout": 1})
    assert f"Kafka at {address} did not answer" in lake.run("sync", expect=1).stderr


def test_unique_by_keeps_the_first_of_each_repeat(lake):
    lake.declare("t", COLUMNS, unique_by=["id"])
    lake.sync("t", [*rows([1, 2], "first"), *rows([1], "second")])
    lake.sync("t", rows([2, 3], "third"))
    assert lake.rows("t", "id", "v") == [(1, "first"), (2, "first"), (3, "third")]
    assert lake.assert_sound("t") == {"applied": 3, "duplicate": 2}


def test_a_producers_size_limit_does_not_hinder_reading(lake):
    lake.declare("t", COLUMNS)
    lake.configure(kafka=lake.settings["kafka"] | {"librdkafka": {"message.max.bytes": 64 << 20}})
    lake.sync("t", rows([1], "a" * (6 << 20)))
    assert [len(value) for value in lake.rows("t", "v")] == [6 << 20]
    lake.assert_sound("t")

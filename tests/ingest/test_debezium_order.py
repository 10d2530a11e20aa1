"""The order of a key's changes, for each connector."""

import pytest

from lakehouse_orchestration.ingest.context import TableContext
from lakehouse_orchestration.ingest.sync import silver_is_due
from lakehouse_orchestration.quality import table_checks

from debezium_records import PLACEHOLDER, START, envelope, mysql, postgres, sql_server
from lake import Record

COLUMNS = {"id": "int", "v": "string"}
DEBEZIUM = {"format": "debezium"}


def row(key, value=None):
    return {"id": key, "v": value}


def test_each_connectors_positions_decide_whatever_the_arrival(lake):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM)
    in_source_order = [
        # A transaction that was open during the snapshot has a lower LSN.
        postgres("r", row(1, "snapshot"), 100, snapshot="true", sent=0),
        postgres("u", row(1, "right"), 95, commit=0),
        # An insert that waited for a delete has a lower LSN, and a later commit.
        postgres("d", row(2), 880, commit=700),
        postgres("c", row(2, "right"), 792, commit=900),
        # A key change shares one LSN.
        postgres("c", row(3, "old"), 400),
        postgres("d", row(3), 500),
        Record(None, {"id": 3}),
        postgres("c", row(4, "right"), 500),
        postgres("u", row(5, "old"), 120),
        postgres("r", row(5, "right"), 130, snapshot="incremental"),
        mysql("c", row(6, "old"), "bin.999999", 90),
        mysql("u", row(6, "old"), "bin.999999", 1100),
        mysql("u", row(6, "old"), "bin.1000000", 4, 0),
        mysql("u", row(6, "right"), "bin.1000000", 40, 0),
        sql_server("c", row(7, "old"), "00000027:000000f0:0005", "00000027:000000f0:0003", 1),
        sql_server("d", row(7), "00000027:00000100:0001", "00000027:000000f8:0002", 1),
        sql_server("c", row(7, "right"), "00000027:00000100:0001", "00000027:000000f8:0002", 2),
    ]
    # Flink's envelopes have no source, so they keep Kafka's order.
    flink = [
        {"op": op, "before": row(8, "old"), "after": row(8, value)}
        for op, value in (("c", "old"), ("d", None), ("c", "right"))
    ]
    lake.sync("t", [*reversed(in_source_order), *flink])
    assert lake.rows("t", "id", "v") == [(key, "right") for key in (1, 2, 4, 5, 6, 7, 8)]
    assert lake.reasons("t") == {}
    assert "Kafka order" in lake.run("status").stdout


def test_a_late_update_does_not_revive_a_deleted_row(lake):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM)
    lake.sync("t", [postgres("c", row(5, "a"), 10), postgres("c", row(6, "a"), 11)])
    assert lake.sync("t", [postgres("d", row(5), 30), postgres("d", row(6), 31)]).written.deleted == 2
    lake.sync("t", [postgres("u", row(5, "late"), 20), postgres("c", row(6, "again"), 40)])
    assert lake.rows("t", "id", "v") == [(6, "again")]


def test_a_repeated_snapshot_wins_and_its_leftovers_are_named_then_swept(lake):
    def snapshot(keys, lsn, sent):
        marks = ["true"] * (len(keys) - 1) + ["last"]
        return [
            postgres("r", row(key, f"at {sent}"), lsn, sent=sent, snapshot=mark)
            for key, mark in zip(keys, marks, strict=True)
        ]

    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM, history=True)
    lake.sync("t", [*snapshot([1, 2, 3], 100, 100), postgres("u", row(1, "streamed"), 900, sent=200)])
    # The database was restored, so its log starts lower again.
    check = lake.sync("t", snapshot([1, 3], 50, 300)).checks["snapshot_leftovers"]
    assert lake.rows("t", "id", "v") == [(1, "at 300"), (2, "at 100"), (3, "at 300")]
    assert (check.passed, check.samples) == (False, [{"id": 2}])

    lake.redeclare("t", source=lake.declared["t"]["source"] | {"resnapshot": "sweep"})
    assert silver_is_due(TableContext(lake.store("t"), lake.project.table("t")))
    lake.sync("t")
    assert lake.rows("t", "id") == [1, 3]
    assert (2, False) in lake.rows("t_history", "id", "_is_current")
    lake.assert_sound("t")


def test_placeholders_take_the_value_of_a_held_change_and_are_never_published(lake):
    columns = {"id": "int", "n": "int", "body": "string", "blob": "binary", "tags": "array<string>"}
    unchanged = {"body": PLACEHOLDER, "blob": "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==", "tags": [PLACEHOLDER]}
    lake.declare("t", columns, key=["id"], source=DEBEZIUM, rules=[{"name": "positive", "sql": "n > 0"}])
    whole = {"id": 1, "n": 1, "body": "first", "blob": "AQ==", "tags": ["a"]}
    lake.sync("t", [postgres("c", whole, 10), postgres("u", whole | {"n": -1, "body": "second", "tags": 5}, 20)])
    lake.sync("t", [postgres("u", {"id": key, "n": 3} | unchanged, 30 + key) for key in (1, 2)])
    assert lake.rows("t", *columns) == [(1, 3, "second", b"\x01", None), (2, 3, None, None, None)]
    check = table_checks.unknown_values(lake.store("t"), lake.project.table("t"))
    assert {each["id"]: each["_missing"] for each in check.samples} == {1: ["tags"], 2: ["body", "blob", "tags"]}


def test_an_incremental_row_with_no_position_follows_what_was_sent_before_it(lake):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM, partitions=2)
    floating = Record(envelope("r", row(1, "read"), {"connector": "mysql", "snapshot": "incremental"}, 20), {"id": 1})
    lake.sync("t", [floating, Record(floating.value | {"after": row(2, "read")}, {"id": 2})])
    # From another partition, so that no offset says which came first.
    before = mysql("u", row(1, "before"), "bin.1", 10, sent=10)
    before.partition = 1
    lake.sync("t", [before, mysql("u", row(2, "after"), "bin.1", 30, sent=30)])
    assert lake.rows("t", "id", "v") == [(1, "read"), (2, "after")]


def test_a_tombstone_with_no_delete_before_it_deletes(lake):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM, history=True)
    lake.sync("t", [postgres("c", row(key, "a"), key) for key in (1, 2, 3)] + [Record(None, {"id": 1})])
    lake.sync("t", [Record(None, {"id": 2}), postgres("d", row(3), 20), Record(None, {"id": 3})])
    assert lake.rows("t", "id") == []
    lake.sync("t", [postgres("c", row(key, "again"), 30 + key) for key in (1, 2, 3)])
    assert lake.rows("t", "id", "v") == [(key, "again") for key in (1, 2, 3)]
    lake.assert_sound("t")


@pytest.mark.parametrize("new_log", ["bin.000003", "other.000001"])
def test_a_binlog_that_begins_again_wins_and_a_replay_of_the_old_one_does_not(lake, new_log):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM)
    first = mysql("c", row(1, "first"), "bin.000900", 4, server_id=1)
    lake.sync("t", [first])
    lake.sync("t", [mysql("u", row(1, "second"), new_log, 4, server_id=2, ts_ms=START + 9000, sent=9000)])
    assert lake.rows("t", "v") == ["second"]
    lake.sync("t", [Record(first.value | {"ts_ms": START + 20_000}, first.key)])
    assert lake.rows("t", "v") == ["second"]
    lake.assert_sound("t")


def test_a_snapshot_of_one_row_is_complete_once_streaming_begins(lake):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM | {"resnapshot": "sweep"})
    lake.sync("t", [postgres("c", row(1), 10), postgres("c", row(2), 20)])
    lake.sync("t", [postgres("r", row(1), 30, snapshot="first")])
    assert lake.rows("t", "id") == [1, 2]
    lake.sync("t", [postgres("c", row(3), 40)])
    assert lake.rows("t", "id") == [1, 3]
    lake.assert_sound("t")


def test_shards_in_one_topic_are_told_apart_by_the_kafka_key(lake):
    shard = "__dbz__physicalTableIdentifier"
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM)
    records = [postgres("c", row(1, name), 10, key={"id": 1, shard: name}) for name in "ab"]
    check = lake.sync("t", records).checks["source_schema"]
    assert not check.passed and shard in check.message
    lake.run("add", lake.topic("t"), "--name", "both")
    assert lake.sync("both").checks["source_schema"].passed
    assert lake.rows("both", "id", "v") == [(1, "a"), (1, "b")]


def test_a_partitioned_table_keeps_no_old_row_and_no_empty_partition_value(lake, any_engine):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM, layout={"partition_by": ["v"]})
    lake.sync("t", [postgres("c", row(key, "a"), key) for key in (1, 2)])
    lake.sync("t", [postgres("d", {"id": 1}, 10), postgres("u", row(2, "b"), 11), postgres("c", row(3, ""), 12)])
    assert lake.rows("t", "id", "v") == [(2, "b")]
    assert "empty string" in lake.reasons("t")[4]


def test_columns_whose_large_values_have_no_placeholder_are_warned_of(lake):
    lake.create_topic("t")
    lake.produce("t", [postgres("c", {"id": 1, "scores": [0.5], "tags": ["a"]}, 1)])
    for said in (lake.run("add", lake.topic("t")).stdout, lake.run("check").stderr):
        assert {"scores" in line for line in said.splitlines() if "REPLICA IDENTITY FULL" in line} == {True}

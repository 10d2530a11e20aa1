"""A broker of the project's own, which these tests restart, cut, trim and search."""

import datetime
import os
import struct

import pyarrow
import pytest
from confluent_kafka.admin import ConfigResource

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.operations.backlog import backlog_now
from lakehouse_orchestration.sources.broker import broker_server, ensure_broker, start_broker
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.servers import free_port

from lake import Lake, Record, wait_for

pytestmark = pytest.mark.xdist_group("embedded broker")
COLUMNS = {"id": "int", "v": "string"}
CODECS = [None, "gzip", "snappy", "lz4", "zstd"]


@pytest.fixture(scope="module")
def own_lake(tmp_path_factory):
    with Lake(tmp_path_factory.mktemp("project"), {}) as made:
        with (server := broker_server(made.project)).lock():
            start_broker(server, free_port())
        try:
            yield made
        finally:
            server.stop()


@pytest.fixture
def lake(own_lake):
    for path in own_lake.root.glob("tables/*"):
        path.unlink()
    return own_lake


def rows(keys, value="a"):
    return [Record({"id": key, "v": value}, {"id": key}) for key in keys]


def state(lake, name):
    return Kafka(lake.project).describe([lake.topic(name)])[lake.topic(name)]


def segments(lake, name):
    return sorted((broker_server(lake.project).folder / "data" / f"{lake.topic(name)}-0").glob("*.log"))


def plain_bytes(path):
    """A segment's records, decompressed, by the layout in Kafka's manual. Any other file as it is."""
    content, position, records = path.read_bytes(), 0, []
    while ".log" in path.name and path.name[:20].isdecimal() and position < len(content):
        length, attributes = struct.unpack_from(">8xi9xh", content, position)
        body = content[position + 61 : position + 12 + length]
        records.append(pyarrow.input_stream(pyarrow.py_buffer(body), CODECS[attributes & 7]).read())
        position += 12 + length
    return b"".join(records) or content


def files_with(lake, text):
    files = (path for path in broker_server(lake.project).folder.rglob("*") if path.is_file())
    return [path.parent.name for path in files if text.encode() in plain_bytes(path)]


def test_a_record_is_synced_before_it_is_acknowledged_and_stored_compressed(lake):
    lake.declare("synced", COLUMNS)
    (settings,) = lake.admin.describe_configs([ConfigResource("topic", lake.topic("synced"))]).values()
    assert settings.result()["flush.messages"].value == "1"
    lake.produce("synced", rows([1], "a" * (70 << 20)), lake.producer(**{"message.max.bytes": 90 << 20}))
    assert segments(lake, "synced")[0].stat().st_size < 1 << 20
    assert lake.land("synced").records == 1


def test_a_partition_that_was_cut_and_refilled_stops_its_table_and_a_restart_does_not(lake):
    for name in ("cut", "whole"):
        lake.declare(name, COLUMNS, key=["id"])
        lake.sync(name, rows(range(3)))
    size = segments(lake, "cut")[0].stat().st_size
    lake.sync("cut", rows(range(3, 6), "lost"))
    broker_server(lake.project).stop()
    os.truncate(segments(lake, "cut")[0], size)
    ensure_broker(lake.project)
    for name in ("cut", "whole"):
        lake.produce(name, rows(range(3, 8), "new"))

    lake.sync("whole")
    with pytest.raises(NeedsDecision, match=r"offsets 3 to 5 .* has since lost them.*lakehouse accept cut"):
        lake.sync("cut")
    assert "offsets 3 to 5" in backlog_now(lake.store("cut"), lake.project.table("cut"), Kafka(lake.project)).stopped_by
    lake.run("accept", "cut")
    lake.sync("cut")
    for name in ("cut", "whole"):
        assert lake.rows(name, "v") == ["a"] * 3 + ["new"] * 5
        lake.assert_sound(name)


def test_tombstones_that_expired_unread_stop_the_table_and_accept_deletes_their_keys(lake):
    quick = {"delete.retention.ms": "1", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    lake.create_topic("keys", **{"cleanup.policy": "compact"}, **quick)
    for name in ("behind", "new"):
        lake.declare(name, COLUMNS, key=["id"], source={"topic": lake.topic("keys")})

    def compact_until(is_done):
        def offsets():
            # The newest segment is never compacted.
            lake.produce("keys", rows([9]))
            end = state(lake, "keys").ends[0]
            return [record.offset() for record in Kafka(lake.project).sample({(lake.topic("keys"), 0): (0, end)}, 9999)]

        wait_for(lambda: is_done(offsets()))

    lake.produce("keys", rows([1, 2, 3]))
    lake.sync("behind")
    # Holes alone are no loss.
    lake.produce("keys", [*rows([1], "b"), *rows([1], "c")])
    compact_until(lambda offsets: 3 not in offsets)
    lake.sync("behind")

    tombstone = state(lake, "keys").ends[0]
    lake.produce("keys", [Record(None, {"id": 2})])
    compact_until(lambda offsets: tombstone not in offsets)
    for _ in range(2):
        with pytest.raises(NeedsDecision, match=r"tombstones of 1 key .* expired.*lakehouse accept behind"):
            lake.sync("behind")
    lake.run("accept", "behind")
    for name in ("behind", "new"):
        lake.sync(name)
        assert lake.rows(name, "id", "v") == [(1, "c"), (3, "a"), (9, "a")]
        lake.assert_sound(name)
    lake.produce("keys", rows([2], "again"))
    lake.sync("behind")
    assert (2, "again") in lake.rows("behind", "id", "v")


def test_trimming_drops_what_every_table_has_held_for_a_day_and_verify_says_so(lake):
    from lakehouse_orchestration.ingest.broker_trimming import trim_broker

    lake.create_topic("shared", **{"segment.ms": "1"})
    for name in ("quick", "slow"):
        lake.declare(name, COLUMNS, source={"topic": lake.topic("shared")})
    start = datetime.datetime.now(datetime.UTC)

    def trim(hours):
        trim_broker(lake.project, start + datetime.timedelta(hours=hours))
        return state(lake, "shared").starts[0]

    lake.produce("shared", rows(range(3), "first-day"))
    lake.sync("quick")
    assert [trim(0), trim(48)] == [0, 0]
    lake.sync("slow")
    lake.produce("shared", rows(range(3, 5)))
    lake.sync("quick")
    assert [trim(49), trim(73), trim(74), trim(200)] == [0, 0, 3, 3]
    wait_for(lambda: [path.name[17:] for path in segments(lake, "shared")] == ["003.log"])
    report = lake.verify("quick")
    assert report.damage == [] and "Kafka still has 2 of the 5 records" in report.notes[0].what
    lake.sync("slow")
    assert lake.rows("slow", "id") == list(range(5))


def test_a_project_that_only_syncs_is_trimmed(lake, monkeypatch):
    from lakehouse_orchestration.ingest import broker_trimming

    for name in ("KEPT", "_INTERVAL"):
        monkeypatch.setattr(broker_trimming, name, datetime.timedelta(microseconds=1))
    lake.declare("alone", COLUMNS)
    for key in range(3):
        lake.sync("alone", rows([key]))
    assert state(lake, "alone").starts == {0: 1}


def test_erase_leaves_the_person_in_no_file_of_the_broker(lake):
    columns, keys = {"id": "int", "v": "string"}, {"key": ["id"], "subject": "id"}
    lake.declare("people", columns, **keys, publish={"topic": lake.topic("out")}, change_feed=True)
    lake.create_topic("phones", **{"cleanup.policy": "compact"})
    lake.declare("phones", columns, **keys, source={"topic": lake.topic("phones")})
    for name in ("people", "phones"):
        lake.produce(name, [*rows([1], "Zoe-at-home"), *rows([2], "Adam")])
    lake.run("sync")
    lake.produce("people", [*rows([1], "Zoe-not-landed"), *rows([3], "Eve-not-landed")])
    assert len(set(files_with(lake, "Zoe"))) == 3

    lake.run("erase", "--subject", 1, "--yes")
    assert files_with(lake, "Zoe") == []
    assert files_with(lake, "Adam") == [f"{lake.topic('out')}-0"]
    assert Kafka(lake.project).topic_settings(lake.topic("phones"))["cleanup.policy"] == "compact"
    lake.sync("people", rows([4], "later"))
    assert lake.rows("people", "v") == ["Adam", "Eve-not-landed", "later"]
    for name in ("people", "phones"):
        assert lake.assert_sound(name)["erased"]

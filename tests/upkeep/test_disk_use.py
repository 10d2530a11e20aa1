"""Disk use follows the data and its changes, and not the number of batches."""

import datetime
import json
import os
import random
import shutil
import time
from types import SimpleNamespace

import pytest
import time_machine

from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.upkeep import maintenance, targets

COLUMNS = {"id": "int", "n": "int"}
HOUR = 3600
MONDAY = datetime.datetime(2026, 3, 2, tzinfo=datetime.UTC).timestamp()


def silver(lake):
    return lake.project.storage / "silver" / "t"


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_updates_of_random_keys_copy_no_file_by_default_and_status_shows_the_bytes_on_disk(lake):
    rng = random.Random(1)
    lake.declare("t", {"id": "int", "text": "string"}, key=["id"])
    lake.sync("t", [{"id": key, "text": rng.randbytes(100).hex()} for key in range(20_000)])
    loaded = bytes_in(silver(lake))
    for _ in range(10):
        lake.sync("t", [{"id": rng.randrange(20_000), "text": "changed"}])
    assert bytes_in(silver(lake)) < 1.25 * loaded
    assert json.loads(lake.run("status", "--json").stdout)["health"]["silver.t"]["disk_bytes"] == bytes_in(silver(lake))
    assert "on disk" in lake.run("status", "--files").stdout


def test_files_that_are_small_only_on_disk_become_one_and_are_then_left_alone(lake, monkeypatch):
    # As records that compress well: the rows of one batch are all that a writer holds in memory for one file.
    monkeypatch.setattr("lakehouse_orchestration.writers.parquet_files._MAX_FILE_BYTES", 11_000)
    lake.declare("t", {"id": "int"})
    for number in range(45):
        lake.land("t", [{"id": number, "padding": "x" * 10_000}])
    bronze = lake.delta("t", "bronze")
    assert [commit["operation"] for commit in bronze.history()].count("OPTIMIZE") == 1
    assert sorted(bronze.get_add_actions()["num_records"].to_pylist()) == [1, 1, 1, 1, 1, 40]


def test_upkeep_does_not_copy_a_large_file_again_for_a_few_small_ones(lake):
    rng = random.Random(1)
    lake.declare("t", {"text": "string"})
    lake.sync("t", [{"text": rng.randbytes(500).hex()} for _ in range(1000)])
    (large,) = lake.delta("t").file_uris()
    for _ in range(10):
        lake.sync("t", [{"text": "small"}])
    assert "silver.t: compact" in lake.run("maintain", "silver.t").stdout
    assert len(lake.delta("t").file_uris()) == 2 and large in lake.delta("t").file_uris()


def test_auto_compact_merges_files_of_different_sizes_after_a_batch(lake):
    lake.declare("t", {"id": "int"}, layout={"auto_compact": True})
    for number in range(50):
        lake.sync("t", [{"id": number}] * (1 if number % 2 else 40))
    assert lake.delta("t").get_add_actions()["num_records"].to_pylist() == [25 * 41]


@pytest.mark.parametrize(("layout", "files"), [({}, 4), ({"optimize_writes": True}, 1)])
def test_optimize_writes_gives_a_batch_one_file(lake, monkeypatch, layout, files):
    monkeypatch.setattr("lakehouse_orchestration.tables.properties._FEWEST_ROWS", 10)
    lake.declare("t", COLUMNS, key=["id"], layout=layout)
    lake.sync("t", [{"id": key, "n": 0} for key in range(40)])
    assert len(lake.delta("t").file_uris()) == files


@pytest.fixture
def clock(lake, monkeypatch):
    """`passes` moves the time on. Files get the time that it showed when they were written."""
    monkeypatch.setattr("lakehouse_orchestration.storage.log_checkpoints._INTERVALS", (2, 10, 50, 250))
    with time_machine.travel(MONDAY + 60) as traveller:

        def passes(seconds):
            for path in lake.root.rglob("*"):
                if path.stat().st_mtime > MONDAY + 30 * 24 * HOUR:
                    os.utime(path, (time.time(), time.time()))
            traveller.shift(seconds)

        yield SimpleNamespace(passes=passes)


def keep_within_limits(lake):
    layers = targets.select(lake.project, ["t"])
    return [task for target in layers for task in maintenance.maintain(lake.engine, target, maintenance.WITHIN_LIMITS)]


def test_restore_points_are_each_hour_of_a_day_and_then_each_midnight():
    from lakehouse_orchestration.upkeep.thinning import moments

    hours = [(moment - MONDAY) / HOUR for moment in moments(MONDAY + 5.5 * HOUR, 3 * 24 * HOUR)]
    assert hours == [*range(5, -19, -1), -24, -48]
    assert moments(MONDAY + 5.5 * HOUR, 0) == []


@pytest.mark.parametrize("has_vectors", [True, False])
def test_a_busy_table_keeps_a_short_log_and_can_still_be_rewound_to_each_day(lake, clock, has_vectors):
    lake.configure(upkeep={"max_versions": 5, "retention": "3d"}, ingest={"deletion_vectors": has_vectors})
    lake.declare("t", COLUMNS, key=["id"], history=True)
    source = dict.fromkeys(range(100), -1)
    lake.sync("t", [{"id": key, "n": n} for key, n in source.items()])
    at_midnight = {}
    for hour in range(0, 5 * 24, 3):
        at_midnight[hour / 24] = sorted(source.items())
        source[hour // 3] = hour
        lake.sync("t", [{"id": hour // 3, "n": hour}, b"broken"])
        clock.passes(3 * HOUR)
        keep_within_limits(lake)
    for layer in targets.select(lake.project, ["t"]):
        assert len(LogFiles(layer.path).commits) < 25
    lake.run("maintain", "t")
    versions = json.loads(lake.run("versions", "t", "--json").stdout)
    assert versions[-1]["operation"] == "RESTORE POINT" and versions[-1]["at"].startswith("2026-03-04T21")

    assert "No version is as old" in lake.run("rewind", "t", "--to", "2026-03-04T00:00:00", "--yes", expect=2).stderr
    lake.run("rewind", "t", "--to", "2026-03-05T00:00:00", "--yes")
    assert lake.rows("t", "id", "n") == at_midnight[3] and len(lake.reasons("t")) == 24
    lake.run("resume", "t")
    lake.sync("t")
    assert lake.rows("t", "id", "n") == sorted(source.items())
    assert lake.assert_sound("t") == {"applied": 100, "superseded": 40, "quarantined": 40}


def trade(lake, clock, hours):
    for hour in hours:
        for key in range(4):
            lake.sync("t", [{"id": key, "n": hour, "at": "2026-03-01T00:00:00Z"}])
        clock.passes(HOUR)
        keep_within_limits(lake)


@pytest.fixture
def busy_lake(lake, clock):
    lake.configure(upkeep={"max_versions": 5})
    lake.declare("t", COLUMNS | {"at": "timestamp"}, key=["id"])
    lake.sync("t", [{"id": key, "n": -1, "at": "2026-03-01T00:00:00Z"} for key in range(100)])
    trade(lake, clock, range(4))
    return lake


def test_upkeep_goes_on_after_a_repair_has_made_a_layer_again(busy_lake, clock):
    lake = busy_lake
    shutil.rmtree(lake.store("t").paths["journal"])
    assert "rebuilt from bronze" in lake.run("repair", "t").stdout
    trade(lake, clock, range(4, 8))
    assert len(LogFiles(silver(lake)).commits) < 25


def test_the_log_backup_of_a_busy_table_names_only_files_that_are_kept(busy_lake):
    lake = busy_lake
    shutil.rmtree(lake.store("t").paths["bronze"] / "_delta_log")
    lake.run("repair", "t", "--reread")
    lake.sync("t")
    assert lake.assert_sound("t") == {"applied": 100, "superseded": 16}


def test_a_training_set_does_not_keep_a_busy_tables_log_and_is_rebuilt_the_same(busy_lake, clock):
    lake = busy_lake
    (labels := lake.root / "labels.csv").write_text("id,at\n1,2026-03-02\n50,2026-03-02\n")
    options = ["--features", "silver.t", "--key", "id", "--label-time", "at", "--feature-time", "at"]
    lake.sync("t", [{"id": 1, "n": 99, "at": "2026-03-01T00:00:00Z"}])
    pinned = lake.delta("t").version()
    lake.run("training-set", "build", "s", "--labels", labels, *options)
    trade(lake, clock, range(4, 10))
    assert LogFiles(silver(lake)).oldest > pinned
    lake.run("training-set", "rebuild", "s")
    assert lake.rows("s", "id", "n", layer="training") == [(1, 99), (50, -1)]


@pytest.fixture
def copying_lake(lake, clock, monkeypatch):
    """Each of twenty batches has copied silver's one file, and old versions may take ten times its size."""
    monkeypatch.setattr("lakehouse_orchestration.tables.version_limits._LEAST_BYTES", 0)
    lake.configure(ingest={"deletion_vectors": False})
    lake.declare("t", COLUMNS, key=["id"], subject="id")
    lake.sync("t", [{"id": key, "n": key} for key in range(1000)])
    for n in range(20):
        lake.sync("t", [{"id": 1, "n": n}])
    clock.passes(1)
    return lake


def copies(lake):
    return len(list(silver(lake).glob("*.parquet")))


def test_a_table_that_copies_its_files_is_paced_and_status_says_so(copying_lake, clock):
    from lakehouse_orchestration.tables.version_limits import seconds_to_rest

    lake = copying_lake
    assert 80 < seconds_to_rest(lake.store("t")) < 90
    assert "its batches are 90 s apart" in lake.run("status").stdout
    clock.passes(-HOUR)
    assert seconds_to_rest(lake.store("t")) == 0
    lake.configure(upkeep={"max_versions": None})
    assert "apart" not in lake.run("status").stdout


def test_old_copies_go_after_a_quarter_of_an_hour_unless_a_read_began_before(copying_lake, clock):
    from lakehouse_orchestration.tables.audit_trail import audited

    lake = copying_lake
    clock.passes(10 * 60)
    keep_within_limits(lake)
    assert copies(lake) == 21
    clock.passes(-10 * 60 - 30)
    with audited(lake.engine, "query"):
        clock.passes(20 * 60)
        keep_within_limits(lake)
        assert copies(lake) == 21
    (silver(lake) / "part-of-a-long-write.parquet").write_text("PAR1")
    os.utime(silver(lake) / "part-of-a-long-write.parquet", (MONDAY, MONDAY))
    keep_within_limits(lake)
    assert (silver(lake) / "part-of-a-long-write.parquet").exists() and copies(lake) in (11, 12)


def test_a_time_whose_version_has_lost_its_files_rewinds_to_the_restore_point_before_it(copying_lake, clock):
    lake = copying_lake
    point = lake.delta("t").version()
    clock.passes(HOUR)
    for n in range(100, 120):
        lake.sync("t", [{"id": 1, "n": n}])
        clock.passes(60)
    clock.passes(20 * 60)
    keep_within_limits(lake)
    refusal = lake.run("rewind", "t", "--to", point + 2, "--yes", expect=2).stderr
    assert f"The last restore point before it is version {point}" in refusal
    lake.run("rewind", "t", "--to", "2026-03-02T01:04:00", "--yes")
    assert lake.rows("t", "id", "n")[1] == (1, 19)


def test_an_erasure_removes_the_restore_points(copying_lake, clock):
    lake = copying_lake
    clock.passes(2 * HOUR)
    keep_within_limits(lake)
    assert list(lake.project.storage.rglob("_restore_points/*"))
    lake.run("erase", "--subject", "7", "--yes")
    assert not list(lake.project.storage.rglob("_restore_points/*")) and copies(lake) == 1

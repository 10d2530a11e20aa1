"""What other writers leave in a log is read rightly, or refused by name before anything is written or removed."""

import json
import shutil

import pyarrow
import pytest
from deltalake import write_deltalake

from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_files import LogFiles

from foreign_logs import append_commit, checkpoint_in_two_parts, commit_files, drop_statistics, edit_added_files

KEYS = list(range(24))


@pytest.fixture
def lake(lake):
    """Silver has twelve small files, and one that an update has replaced. Nothing old has to be kept."""
    lake.configure(upkeep={"retention": "0s", "log_retention": "0s"})
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], subject="id")
    for key in KEYS[::2]:
        lake.sync("t", [{"id": key, "n": 0}, {"id": key + 1, "n": 0}])
    lake.sync("t", [{"id": 0, "n": 1}])
    lake.engine.logs.clear()
    return lake


def silver(lake):
    return lake.project.storage / "silver" / "t"


def stored_files(table):
    return {path: path.read_bytes() for path in table.rglob("*") if path.is_file()}


def add_feature(table, name, *, for_readers):
    protocol = DeltaLog(table).protocol
    readers, writers = (protocol.get(key, []) for key in ("readerFeatures", "writerFeatures"))
    features = {"readerFeatures": readers + [name] * for_readers, "writerFeatures": [*writers, name]}
    append_commit(table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})


@pytest.mark.parametrize("updates", [[], [{"id": 25, "n": 2}]], ids=["alone", "after an update"])
def test_files_without_statistics_are_counted_updated_and_compacted_whole(lake, updates):
    lake.sync("t", [{"id": key, "n": 0} for key in range(24, 30)])
    for layer in ("bronze", "journal", "silver"):
        for commit in commit_files(lake.project.storage / layer / "t"):
            drop_statistics(commit)
    lake.engine.logs.clear()
    lake.sync("t", updates)
    assert lake.run("maintain").stdout.count(": compact:") == 3
    assert lake.rows("t", "id") == list(range(30)) and DeltaLog(silver(lake)).rows == 30
    assert lake.assert_sound("t") == {"applied": 30, "superseded": 1 + len(updates)}


def test_a_rewrite_whose_rows_do_not_add_up_is_not_committed(lake):
    def overcount(add):
        add["stats"] = json.dumps(json.loads(add["stats"]) | {"numRecords": 3})

    edit_added_files(commit_files(silver(lake))[-3], overcount)
    before = commit_files(silver(lake))
    assert (
        "should have given 25 rows by the Delta log, but gave 24" in lake.run("maintain", "silver.t", expect=1).stderr
    )
    assert commit_files(silver(lake)) == before


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_checkpoint_in_parts_counts_only_with_all_of_them(lake, is_finished):
    checkpoint_in_two_parts(silver(lake), is_finished)
    version = lake.delta("t").version()
    assert "silver.t: vacuum" in lake.run("maintain", "silver.t").stdout
    assert lake.rows("t", "id") == KEYS
    assert LogFiles(silver(lake)).oldest == (version if is_finished else 0)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["json", "parquet"])
def test_a_v2_checkpoint_is_read_backed_up_and_trimmed_with_its_sidecars(lake, form):
    table, spark = silver(lake), lake.engine.spark
    spark.conf.set("spark.databricks.delta.checkpointV2.topLevelFileFormat", form)
    for properties in ("'delta.checkpointPolicy' = 'v2', 'delta.checkpointInterval' = '1'", "'mark' = '1'"):
        spark.sql(f"ALTER TABLE {lake.sql_name('t')} SET TBLPROPERTIES ({properties})")
    for commit in commit_files(table)[:-3]:
        commit.unlink()
    assert list(table.glob(f"_delta_log/*.checkpoint.*-*.{form}")) and DeltaLog(table).rows == len(KEYS)
    lake.run("maintain", "silver.t")
    shutil.rmtree(table / "_delta_log")
    assert "restored" in lake.run("repair", "silver.t").stdout and lake.rows("t", "id") == KEYS
    lake.run("erase", "--subject", "23", "--yes")
    assert lake.rows("t", "id") == KEYS[:-1]
    assert len(list(table.glob("_delta_log/_sidecars/*"))) == len(list(table.glob("_delta_log/*.checkpoint.*")))


def test_an_unknown_reader_feature_is_refused_by_name_and_not_taken_for_damage(lake):
    add_feature(silver(lake), "fromTheFuture", for_readers=True)
    before = stored_files(silver(lake))
    lake.produce("t", [{"id": 1, "n": 1}])
    for command in (["sync", "--no-gold"], ["maintain", "silver.t"], ["repair", "t"]):
        assert "has the Delta reader feature fromTheFuture" in lake.run(*command, expect=1).stderr
    assert stored_files(silver(lake)) == before


def test_no_file_goes_from_a_table_with_an_unknown_writer_feature(lake):
    from lakehouse_orchestration.upkeep import maintenance, targets

    add_feature(silver(lake), "fromTheFuture", for_readers=False)
    before = stored_files(silver(lake))
    with pytest.raises(Exception, match="has the Delta feature fromTheFuture, which this release does not"):
        list(maintenance.maintain(lake.engine, targets.select(lake.project, ["silver.t"])[0], maintenance.VACUUM))
    assert stored_files(silver(lake)) == before


@pytest.mark.parametrize("spelling", ["file://{table}/{name}", "{table}/{name}", "./{name}"])
def test_a_live_file_under_another_spelling_of_its_path_is_not_taken_for_unused(lake, spelling):
    table = silver(lake)
    edit_added_files(
        commit_files(table)[-3], lambda add: add.update(path=spelling.format(table=table, name=add["path"]))
    )
    before = stored_files(table)
    assert "a file path that is not relative to the table" in lake.run("maintain", "silver.t", expect=1).stderr
    assert stored_files(table) == before


@pytest.mark.parametrize(
    "command", [["maintain", "gold.g"], ["maintain", "quarantine.t"], ["erase", "--subject", "5", "--yes"]]
)
def test_no_file_goes_that_delta_rs_finds_live(lake, monkeypatch, command):
    """Each of the three ways to remove files, with a reader of ours that overlooks the files of one table."""
    lake.sync("t", [b"broken"])
    write_deltalake(lake.project.storage / "gold" / "g", pyarrow.table({"n": [1]}))
    table = lake.project.storage / ("gold/g" if "gold.g" in command else "quarantine/t")
    files_at, before = LogFiles.files_at, set(table.glob("*.parquet"))
    monkeypatch.setattr(LogFiles, "files_at", lambda log, version: [] if log.table == table else files_at(log, version))
    assert "since delta-rs finds part-" in lake.run(*command, expect=1).stderr
    assert before and set(table.glob("*.parquet")) == before

import json
import os
import time

import pyarrow.parquet
import pytest
from deltalake import DeltaTable

from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.storage.commits import commit, stamped
from lakehouse_orchestration.storage.delta_log import DeltaLog, create_table, now_millis
from lakehouse_orchestration.storage.log_checkpoints import checkpoint_interval, commits_until_checkpoint
from lakehouse_orchestration.storage.log_files import DamagedLog, LogFiles, unlink_log_files


def removed(name):
    return "remove", {"path": name, "deletionTimestamp": now_millis(), "dataChange": True}


def rewritten(log, until, first=()):
    """Each commit replaces the table's one file, as a stream's batch does."""
    for version in range(log.version + 1, until + 1):
        added = {"path": f"{version}.parquet", "partitionValues": {}, "size": 1, "modificationTime": 0}
        actions = [*first, removed(f"{version - 1}.parquet"), ("add", added | {"dataChange": True})]
        log, first = commit(log, {"operation": "MERGE"}, actions), ()
    return log


@pytest.fixture
def log(tmp_path):
    create_table(tmp_path, {"id": parse_type("int")})
    # The table's id decides where its large checkpoints fall. This one's are at 300 and each 10,000 commits after it.
    first = LogFiles(tmp_path).commit_file(0)
    first.write_text(first.read_text().replace(DeltaLog(tmp_path).id, "00000000-0000-0000-0000-00000000008c"))
    return DeltaLog(tmp_path)


def test_a_small_table_has_a_checkpoint_each_100_commits_and_keeps_two_and_one_in_500(log):
    rewritten(log, 1150)
    assert LogFiles(log.path).checkpoints == [300, 800, 1000, 1100]


def test_checkpoints_that_list_many_removed_files_are_further_apart(log):
    log = rewritten(log, 1850, [removed(f"old-{number}.parquet") for number in range(60_000)])
    assert LogFiles(log.path).checkpoints == [100, 300, 1300, 1800]
    assert commits_until_checkpoint(log) == 450
    assert DeltaTable(log.path).get_add_actions()["path"].to_pylist() == ["1850.parquet"]


def test_a_checkpoint_keeps_only_the_tombstones_of_the_commits_that_the_log_still_has(log):
    log = rewritten(log, 290)
    time.sleep(0.01)
    log = rewritten(log, 350)
    unlink_log_files(LogFiles(log.path).before(300))
    rewritten(log, 400)
    tombstones = pyarrow.parquet.read_table(log.path / "_delta_log" / f"{400:020}.checkpoint.parquet")["remove"]
    numbers = {int(tombstone["path"].partition(".")[0]) for tombstone in tombstones.drop_null().to_pylist()}
    assert set(range(300, 400)) <= numbers <= set(range(290, 400))
    assert DeltaTable(log.path).get_add_actions()["path"].to_pylist() == ["400.parquet"]


@pytest.mark.parametrize(
    ("size", "commits"), [(50_000, 100), (50_001, 500), (250_001, 2_500), (1_250_000, 2_500), (10**8, 10_000)]
)
def test_the_interval_grows_with_the_last_checkpoint(log, size, commits):
    (log.path / "_delta_log" / "_last_checkpoint").write_text(json.dumps({"version": 0, "size": size}))
    assert checkpoint_interval(LogFiles(log.path)) == commits


def test_the_live_files_are_found_without_parsing_every_name_in_the_log(log, monkeypatch):
    rewritten(log, 130)
    monkeypatch.setattr(LogFiles, "names", property(lambda _: pytest.fail("Every name in the log was parsed.")))
    assert [file.path for file in DeltaLog(log.path).files] == ["130.parquet"]


def test_a_table_opens_from_its_checkpoint_as_delta_rs_reads_it(log):
    def marked(log, mark):
        metadata = log.metadata | {"configuration": {"mark": mark}}
        return commit(log, {"userMetadata": stamped(log, None)}, [("metaData", metadata)])

    log = rewritten(marked(marked(log, "first"), "second"), 130)
    features = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["appendOnly"]}
    marked(commit(log, {}, [("protocol", features)]), "third")
    for version, sequence, mark in ((1, 1, "first"), (100, 2, "second"), (130, 2, "second"), (None, 3, "third")):
        opened, theirs = DeltaLog(log.path, version), DeltaTable(log.path, version=version)
        assert (opened.version, opened.sequence, opened.properties) == (version or 132, sequence, {"mark": mark})
        assert (opened.id, list(opened.columns), opened.partitioned_by) == (str(theirs.metadata().id), ["id"], [])
        assert opened.protocol == ({"minReaderVersion": 1, "minWriterVersion": 2} if version else features)


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        (f"{120:020}.json", None, "the commit of version 120 is missing"),
        (f"{120:020}.json", "", "the commit of version 120 is damaged"),
        (f"{130:020}.json", '{"add": {', "the commit of version 130 is damaged"),
        (f"{100:020}.checkpoint.parquet", "PAR1", "the checkpoint of version 100 is damaged"),
    ],
)
def test_damage_from_the_checkpoint_on_is_named(log, name, content, told):
    rewritten(log, 130)
    file = log.path / "_delta_log" / name
    file.unlink() if content is None else file.write_text(content)
    with pytest.raises(DamagedLog, match=told):
        _ = DeltaLog(log.path).files


def test_a_listing_that_misses_a_commit_made_meanwhile_shows_no_damage(log, monkeypatch):
    rewritten(log, 130)
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: [name for name in listdir(folder) if name != f"{129:020}.json"])
    assert LogFiles(log.path).damage() == {}
    assert [file.path for file in DeltaLog(log.path).files] == ["130.parquet"]


def test_a_listing_that_a_trim_overtakes_shows_no_damage(log, monkeypatch):
    rewritten(log, 130)
    unlink_log_files(LogFiles(log.path).before(100))
    listdir, seen_before_the_trim = os.listdir, [[f"{0:020}.json"]]
    monkeypatch.setattr(os, "listdir", lambda folder: (seen_before_the_trim or [[]]).pop() + listdir(folder))
    assert LogFiles(log.path).damage() == {} and not seen_before_the_trim


def test_a_version_is_read_from_an_earlier_checkpoint_if_its_own_is_replaced_after_the_listing(log):
    log, files = rewritten(log, 550), LogFiles(log.path)
    assert files.checkpoints == [300, 400, 500]
    rewritten(log, 600)
    assert [file.path for file in files.files_at(450)] == ["450.parquet"]


@pytest.mark.parametrize(
    "hint",
    ["", "[]", '{"version":', '{"version":100,"size":3}', '{"version":150,"size":3}', '{"version":900,"size":3}'],
)
def test_every_version_has_its_files_whatever_the_hint_says(log, hint):
    rewritten(log, 230)
    (log.path / "_delta_log" / "_last_checkpoint").write_text(hint)
    for version in (50, 100, 170, 200, 230):
        assert [file.path for file in LogFiles(log.path).files_at(version)] == [f"{version}.parquet"]

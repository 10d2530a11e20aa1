"""VACUUM and the trimming of logs beside ingest, with whatever can happen between their plan and their work."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from deltalake import DeltaTable

from lakehouse_orchestration.config.errors import Busy, UsageError
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage import commits
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.locks import claimed, is_locked
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.upkeep import maintenance, removing, targets, vacuuming
from lakehouse_orchestration.upkeep.rewinding import rewind
from lakehouse_orchestration.writers.store import WritableStore


@pytest.fixture
def lake(lake):
    """Its one row has been written three times, and nothing old has to be kept."""
    lake.configure(upkeep={"retention": "0s", "log_retention": "0s"})
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], history=True)
    for n in (1, 2, 3):
        lake.sync("t", [{"id": 1, "n": n}])
    return lake


def silver(lake):
    return lake.project.storage / "silver" / "t"


def planned(lake, planner, name="silver.t"):
    (task,) = maintenance.plan(lake.project, targets.select(lake.project, [name])[0], [planner])
    return task


def checkpointed(lake):
    DeltaTable(silver(lake)).create_checkpoint()
    return lake.delta("t").version()


def meanwhile(monkeypatch, action):
    """Just before the files go."""
    remove = removing.remove_files

    def removing_later(paths):
        action()
        remove(paths)

    monkeypatch.setattr(removing, "remove_files", removing_later)


def test_batches_are_written_while_files_and_commits_go_and_no_jvm_is_needed(lake, monkeypatch):
    start, numbers = checkpointed(lake), [5, 4]

    def batch():
        assert not is_locked(lake.project, "t")
        lake.sync("t", [{"id": 1, "n": numbers.pop()}])

    meanwhile(monkeypatch, batch)
    monkeypatch.setattr(Engine, "spark", property(lambda _: pytest.fail("Spark was asked for.")))
    done = lake.run("maintain", "silver.t").stdout
    assert "silver.t: vacuum" in done and "silver.t: trim log" in done
    assert len(list(silver(lake).glob("*.parquet"))) == 3 and LogFiles(silver(lake)).commits[0] == start
    on_record = {each["operation"]: each["operationMetrics"] for each in lake.delta("t").history()}
    assert on_record["VACUUM START"] == {"numFilesToDelete": "2"}
    assert on_record["VACUUM END"] == {"numDeletedFiles": "2"}
    assert lake.rows("t", "n") == [5] and lake.assert_sound("t") == {"applied": 1, "superseded": 4}


def test_the_file_that_an_unfinished_step_goes_back_to_is_spared(lake):
    with (
        mock.patch.object(WritableStore, "closing_note", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        lake.sync("t", [{"id": 1, "n": 4}])
    assert lake.rows("t_history", "n") == [1, 2, 3, 4]
    assert "silver.t_history: vacuum" in lake.run("maintain", "silver.t_history").stdout
    assert lake.rows("t_history", "n") == [1, 2, 3]
    lake.sync("t")
    assert lake.assert_sound("t") == {"applied": 1, "superseded": 3}


def test_a_file_that_is_committed_after_the_plan_is_spared(lake):
    commit, tasks = commits.commit, []

    def planning_first(log, *arguments, **options):
        if log.path == silver(lake):
            # As an object store's clock may have it.
            for file in silver(lake).glob("*.parquet"):
                os.utime(file, (0, 0))
            tasks.append(planned(lake, vacuuming.vacuum))
        return commit(log, *arguments, **options)

    with mock.patch.object(commits, "commit", planning_first):
        lake.sync("t", [{"id": 1, "n": 4}])
    assert [task.files for task in tasks] == [3]
    tasks[0].run(lake.engine)
    assert lake.rows("t", "n") == [4] and len(list(silver(lake).glob("*.parquet"))) == 2


def test_a_rewind_waits_for_vacuum_and_is_then_refused(lake, monkeypatch):
    version, rewinds = lake.delta("t").version() - 1, []
    with ThreadPoolExecutor(1) as beside:

        def start_rewind():
            rewinds.append(beside.submit(rewind, Engine(lake.project), lake.project.table("t"), str(version)))
            # Time enough for a rewind that did not wait.
            time.sleep(1)

        meanwhile(monkeypatch, start_rewind)
        lake.run("maintain", "silver.t")
    with pytest.raises(UsageError, match="VACUUM has removed"):
        rewinds[0].result()
    assert lake.rows("t", "n") == [3] and not lake.store("t").is_paused


def test_nothing_goes_while_a_live_file_cannot_be_found(lake):
    (live,) = lake.delta("t").get_add_actions()["path"].to_pylist()
    (silver(lake) / live).rename(silver(lake) / "renamed.parquet")
    assert f"cannot be found, {live}" in lake.run("maintain", "silver.t", expect=1).stderr
    assert len(list(silver(lake).glob("*.parquet"))) == 3


def test_a_log_is_left_whole_if_its_checkpoint_is_replaced_after_the_plan(lake):
    start, task = checkpointed(lake), planned(lake, vacuuming.log_trim)
    (silver(lake) / "_delta_log" / f"{start:020}.checkpoint.parquet").unlink()
    (silver(lake) / "_delta_log" / "_last_checkpoint").unlink()
    task.run(lake.engine)
    assert LogFiles(silver(lake)).commits == list(range(start + 1))


def test_a_table_that_is_dropped_and_made_again_after_the_plan_keeps_its_log(lake):
    start, tasks = checkpointed(lake), [planned(lake, each) for each in (vacuuming.log_trim, vacuuming.vacuum)]
    lake.run("drop", "t", "--yes")
    while not silver(lake).exists() or lake.delta("t").version() < start:
        lake.sync("t", [{"id": 1, "n": 4}])
    assert checkpointed(lake) == start
    for task in tasks:
        task.run(lake.engine)
    assert LogFiles(silver(lake)).commits == list(range(start + 1))


def test_a_trim_that_is_killed_leaves_a_sound_log_and_the_next_finishes_it(lake):
    start, seen_before = checkpointed(lake), DeltaLog(silver(lake), 1)
    with mock.patch.object(removing, "remove_files", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        planned(lake, vacuuming.log_trim).run(lake.engine)
    files = LogFiles(silver(lake))
    assert files.commits[0] < start == files.oldest and files.damage() == {}
    assert files.commits[0] == 1 and seen_before.newest().version == start
    assert lake.run("repair", "t").stdout == "t is sound.\n"
    assert lake.query("SELECT n FROM silver.t") == [{"n": 3}] and lake.rows("t", "n") == [3]
    assert "silver.t: trim log" in lake.run("maintain", "silver.t").stdout
    assert LogFiles(silver(lake)).commits[0] == start


def test_a_log_is_not_trimmed_past_its_hint(lake):
    checkpointed(lake)
    (silver(lake) / "_delta_log" / "_last_checkpoint").unlink()
    assert "trim log" not in lake.run("maintain", "silver.t", "--dry-run").stdout


def test_neither_a_schedule_nor_a_stream_waits_for_ever_on_other_upkeep(lake, monkeypatch):
    monkeypatch.setattr(targets, "UPKEEP_PATIENCE_SECONDS", 0.2)
    engine = Engine(lake.project)
    engine.via = "schedule vacuum"
    with claimed(lake.project, "t.upkeep"):
        maintenance.beside_stream(engine, lake.project.table("t"))
        with pytest.raises(Busy):
            list(maintenance.maintain(engine, targets.select(lake.project, ["silver.t"])[0]))
    assert len(list(silver(lake).glob("*.parquet"))) == 3

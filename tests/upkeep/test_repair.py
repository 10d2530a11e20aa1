"""A damaged log is named, never taken for an absent table, and mended."""

import shutil
import threading

from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.storage.locks import is_locked
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.upkeep import backups
from lakehouse_orchestration.writers.store import WritableStore


def commit(lake, layer, version):
    files = LogFiles(lake.store("t").paths[layer])
    return files.commit_file(files.commits[version])


def test_lost_and_damaged_commits_come_back_from_the_backup_and_else_silver_comes_from_bronze(lake):
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"])
    for number in (1, 2, 3):
        lake.sync("t", [{"id": 0, "n": number}, {"id": number, "n": number}])
    expected = lake.rows("t", "id", "n")
    assert "silver.t: back up log" in lake.run("maintain").stdout
    assert lake.run("repair", "t").stdout == "t is sound.\n"

    commit(lake, "silver", 2).unlink()
    failure = lake.run("sync", expect=1).stderr
    assert "silver/t cannot be read: the commit of version 2 is missing" in failure and "lakehouse repair" in failure
    commit(lake, "bronze", -1).unlink()
    commit(lake, "journal", 1).write_text('{"commitInfo": {')
    shutil.rmtree(commit(lake, "quarantine", 0).parent)
    (lake.store("t").paths["quarantine"] / "part-0.parquet").touch()
    assert "journal/t cannot be read: the commit of version 1 is damaged" in lake.run("maintain", expect=1).stderr
    assert lake.run("repair", "t").stdout.count("restored") == 4
    assert lake.rows("t", "id", "n") == expected

    # The backup has neither of these.
    lake.sync("t", [{"id": 4, "n": 4}])
    commit(lake, "silver", -1).unlink()
    assert "rebuilt from bronze" in lake.run("repair", "silver.t").stdout
    assert lake.rows("t", "id", "n") == [*expected, (4, 4)]
    commit(lake, "bronze", -1).unlink()
    assert "--reread" in lake.run("repair", "t", expect=1).stderr
    lake.run("repair", "t", "--reread")
    lake.sync("t")
    assert lake.rows("t", "id", "n") == [*expected, (4, 4)]
    assert lake.assert_sound("t") == {"applied": 5, "superseded": 2}


def during_the_backup(monkeypatch, action):
    copy, actions = backups.copy_file, [action]

    def copy_after_it(*arguments):
        while actions:
            actions.pop()()
        copy(*arguments)

    monkeypatch.setattr(backups, "copy_file", copy_after_it)


def test_a_backup_lets_a_batch_through_and_the_next_one_copies_it(lake, monkeypatch):
    def batch():
        assert not is_locked(lake.project, "t") and is_locked(lake.project, "t.upkeep")
        lake.sync("t", [{"id": 2}])

    lake.declare("t", {"id": "int"}, key=["id"])
    lake.sync("t", [{"id": 1}])
    during_the_backup(monkeypatch, batch)
    for _ in range(2):
        assert "silver.t: back up log" in lake.run("maintain", "silver.t").stdout
    shutil.rmtree(commit(lake, "silver", 0).parent)
    assert "restored" in lake.run("repair", "silver.t").stdout
    assert lake.rows("t", "id") == [1, 2]


def test_a_table_is_removed_only_after_the_backup_that_is_under_way_and_nothing_of_it_stays(lake, monkeypatch):
    lake.declare("t", {"id": "int"}, key=["id"])
    lake.sync("t", [{"id": 1}])
    removal = threading.Thread(target=WritableStore(lake.engine, "t").remove, args=["journal"])
    during_the_backup(monkeypatch, lambda: (removal.start(), removal.join(0.5)))
    assert "journal.t: back up log" in lake.run("maintain", "journal.t").stdout
    removal.join()
    assert not lake.store("t").has("journal") and not lake.project.backup_of("journal.t").exists()


def test_bronze_does_not_go_back_past_what_kafka_still_has(lake):
    lake.declare("t", {"id": "int"}, key=["id"])
    for key in (1, 2):
        lake.sync("t", [{"id": key}])
    Kafka(lake.project).delete_records(lake.topic("t"), {0: 2})
    commit(lake, "bronze", -1).write_text("{")
    assert "Kafka no longer has all later records" in lake.run("repair", "t", "--reread", expect=1).stderr
    assert lake.rows("t", "id") == [1, 2]

"""A damaged log is named, never taken for an absent table, and mended."""

import shutil

from lakehouse_orchestration.storage.log_files import LogFiles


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

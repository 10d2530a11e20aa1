"""With deletion vectors, a batch writes and reads what it changes, and every reader sees the same table."""

import contextlib
import itertools
import random
import shutil
from unittest import mock

import pytest

from lakehouse_orchestration.storage import commits
from lakehouse_orchestration.tables import key_search

from debezium_records import postgres
from readers import through_duckdb, through_spark

COLUMNS = {"region": "string", "id": "int", "n": "int"}
KEY = ["region", "id"]


def changes(keys, n):
    return [{"region": f"r{key % 3}", "id": key, "n": n} for key in keys]


def test_a_batch_marks_its_rows_and_opens_no_file_that_it_knows(lake, monkeypatch):
    # As in a table that is larger than memory.
    monkeypatch.setattr(key_search.RECENT_FILES, "get", lambda log, file: None)
    lake.declare("t", COLUMNS, key=KEY, history=True, change_feed=True, delta_features=["deletion_vectors"])
    lake.sync("t", changes(range(1000), 0))
    (first,) = lake.store("t")["silver"].log.files
    for n in (1, 2):
        lake.sync("t", changes([n], n))
    with mock.patch.object(key_search, "stored_rows", wraps=key_search.stored_rows) as reading:
        lake.sync("t", changes([3, 4], 3))
    assert [file.rows for _, file, *_ in (call.args for call in reading.call_args_list) if file.rows >= 1000] == []
    files = lake.store("t")["silver"].log.files
    assert sorted((file.rows, file.deleted_rows) for file in files) == [(1, 0), (1, 0), (2, 0), (1000, 4)]
    assert first.path in [file.path for file in files]
    assert lake.rows("t", "id", "n")[:6] == [(0, 0), (1, 1), (2, 2), (3, 3), (4, 3), (5, 0)]
    lake.assert_sound("t")


def has_vectors(lake, name):
    return "deletionVectors" in (lake.delta(name).protocol().reader_features or ())


def test_new_tables_with_a_key_get_them_and_no_other_table_does(lake):
    lake.configure(ingest={"deletion_vectors": False})
    lake.declare("old", COLUMNS, key=KEY)
    lake.sync("old", changes([1], 1))
    lake.configure(ingest={})
    lake.declare("new", COLUMNS, key=KEY, history=True)
    lake.declare("keyless", COLUMNS)
    lake.redeclare("old", history=True)
    shutil.rmtree(lake.store("old").paths["silver"])
    for name in ("old", "new", "keyless"):
        lake.sync(name, changes([2], 2))
    names = ("old", "old_history", "new", "new_history", "keyless")
    assert [name for name in names if has_vectors(lake, name)] == ["new", "new_history"]


def test_a_table_loses_them_when_its_silver_is_made_again_with_the_setting_off(lake):
    lake.declare("t", COLUMNS, key=KEY)
    lake.sync("t", changes(range(5), 0))
    lake.sync("t", changes([1], 1))
    assert lake.delta("t").to_pandas(engine="datafusion")["n"].sum() == 1
    lake.configure(ingest={"deletion_vectors": False})
    shutil.rmtree(lake.store("t").paths["silver"])
    assert "rebuilt from bronze" in lake.run("repair", "t").stdout
    assert sorted(lake.delta("t").to_pandas()["n"]) == [0, 0, 0, 0, 1]


@contextlib.contextmanager
def dying_at_commit(number):
    commit, count = commits.commit, itertools.count()

    def fatal(*arguments, **options):
        if next(count) == number:
            raise KeyboardInterrupt
        return commit(*arguments, **options)

    with mock.patch.object(commits, "commit", fatal), contextlib.suppress(KeyboardInterrupt):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_both_writers_in_random_turns_with_upkeep_rewinds_and_kills_between(lake, seed):
    rng, model, path = random.Random(seed), {}, lake.store("t").paths["silver"]
    features = ["deletion_vectors", *(["column_mapping"] if seed % 2 else [])]
    lake.declare("t", COLUMNS, key=KEY, history=True, delete_when="n < 0", delta_features=features)

    def batch(step):
        sent = [*changes(rng.sample(range(400), 20 if step else 300), step), *changes(rng.sample(range(400), 5), -1)]
        model.update(((each["region"], each["id"]), each["n"]) for each in sent)
        return sent

    events = ["optimize", "vacuum", "rewind", "kill", "kill", "spark", "spark", *["none"] * 7]
    for step, event in enumerate(["none", *rng.sample(events, len(events))]):
        version, before = step and lake.delta("t").version(), step and lake.rows("t", *COLUMNS)
        lake.configure(ingest={"engine": "spark" if event == "spark" else "local"}, upkeep={"retention": "0s"})
        with dying_at_commit(rng.randrange(4)) if event == "kill" else contextlib.nullcontext():
            lake.sync("t", batch(step))
        if event == "optimize":
            lake.engine.spark.sql(f"OPTIMIZE {lake.sql_name('t')}")
        elif event == "vacuum":
            assert "vacuum" in lake.run("maintain", "silver.t").stdout
        elif event == "rewind":
            lake.run("rewind", "t", "--to", version, "--yes")
            assert lake.rows("t", *COLUMNS) == before
            lake.run("resume", "t")
        lake.sync("t")
        expected = sorted((*key, n) for key, n in model.items() if n >= 0)
        assert lake.rows("t", *COLUMNS) == through_duckdb(path, ", ".join(COLUMNS)) == expected, (step, event)
        if step % 5 == 4:
            assert through_spark(lake, path, *COLUMNS) == expected
    lake.assert_sound("t")


def test_rows_that_are_older_than_a_batch_are_not_read_and_late_changes_still_lose(lake, monkeypatch):
    monkeypatch.setattr(key_search.RECENT_FILES, "get", lambda log, file: None)
    columns, rng, model = {"id": "int", "at": "int", "n": "int"}, random.Random(1), {}
    lake.declare("t", columns, key=["id"], order_by=["at"], delete_when="n < 0", delta_features=["deletion_vectors"])

    def send(keys, times):
        sent = [{"id": key, "at": at, "n": rng.choice([-1, 1, 2])} for key, at in zip(keys, times, strict=True)]
        model.update((each["id"], max(model.get(each["id"], (-1, 0)), (each["at"], each["n"]))) for each in sent)
        lake.sync("t", sent)
        assert lake.rows("t", *columns) == sorted((key, at, n) for key, (at, n) in model.items() if n >= 0)

    send(range(300), range(1000, 1300))
    with mock.patch.object(key_search, "stored_rows", wraps=key_search.stored_rows) as reading:
        for start in range(2000, 2100, 25):
            send(rng.sample(range(310), 25), range(start, start + 25))
    of_first_file = [call.args[2] for call in reading.call_args_list if call.args[1].rows > 100]
    assert set(map(tuple, of_first_file)) == {("id",), ("_position",)}
    for start in (0, 1, 2):
        send(rng.sample(range(310), 30), [at if at % 2 else at + 2200 for at in range(start * 300, start * 300 + 30)])
    lake.assert_sound("t")


def test_a_held_change_of_a_key_that_was_once_deleted_leaves_its_unread_row_alone(lake):
    rules, features = [{"name": "positive", "sql": "n > 0"}], ["deletion_vectors"]
    columns = {"id": "int", "n": "int", "note": "string"}
    lake.declare("t", columns, key=["id"], source={"format": "debezium"}, rules=rules, delta_features=features)
    steps = [[("c", 1, 1), ("c", 2, 1), ("d", 1, 1)], [("c", 1, 2)], [("u", 1, -1), ("d", 2, 1)]]
    for number, step in enumerate(steps, 1):
        rows = ((op, {"id": key, "n": n, "note": ""}) for op, key, n in step)
        lake.sync("t", [postgres(op, row, 10 * number + at) for at, (op, row) in enumerate(rows)])
    assert lake.rows("t", "id", "n") == [(1, 2)]
    lake.assert_sound("t")

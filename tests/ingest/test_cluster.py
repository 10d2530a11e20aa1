"""The core as Spark tasks stores what it stores in one process. `tests/deploy` runs it on a real cluster."""

import contextlib
import inspect
import logging
import os
import re
import zlib
from unittest import mock

import pytest

from lakehouse_orchestration.ingest import land_on_cluster
from lakehouse_orchestration.spark import executors
from lakehouse_orchestration.tables import bronze, key_slices
from lakehouse_orchestration.writers.base import Transaction

from lake import Record
from released_cases import CASES, START, case, registry, released, stored

IN_PROCESS = "going on in this process"


@pytest.fixture
def on_cluster(lake, monkeypatch, caplog):
    """The tests' engine is a remote one, with executors in its own JVM. Every slice is a few rows."""
    lake.configure(ingest={"cluster_records": 1})
    monkeypatch.setattr(key_slices, "SLICE_BYTES", 50_000)
    caplog.set_level(logging.INFO, "lakehouse_orchestration")


def unbatched(layers):
    """How records were cut into batches shows only in their batch numbers, and in the change feed."""
    kept = (name for name in layers if name != "change feed")
    return {name: sorted(re.sub(r'"batch": \d+', "", line) for line in layers[name]) for name in kept}


@pytest.mark.parametrize(
    "name", [each if each == "toast_and_moves" else pytest.param(each, marks=pytest.mark.slow) for each in CASES]
)
def test_a_backlog_a_rebuild_and_verify_give_what_the_release_stored(lake, on_cluster, caplog, name):
    keys, batches = case(name)
    keys["source"] = keys.get("source", {}) | {"batch_records": len(batches[0]) // 2 + 1}
    with registry() as url:
        lake.configure(schema_registry={"url": url})
        lake.declare("t", partitions=2, **keys)
        if isinstance(batches[0], str):
            (lake.root / "a.csv").write_text(batches[0])
            os.utime(lake.root / "a.csv", (START // 1000,) * 2)
            lake.sync("t")
        else:
            lake.sync("t", [record for batch in batches for record in batch])
            assert "in bronze, on the cluster" in caplog.text
        assert unbatched(stored(lake)) == unbatched(released(name))
        lake.assert_sound("t")
        lake.run("backfill", "t", "--full")
    assert unbatched(stored(lake)) == unbatched(released(name))
    assert "compared the layers on the cluster" in caplog.text and "again, on the cluster" in caplog.text
    assert IN_PROCESS not in caplog.text


def test_a_task_is_sent_only_the_logins_that_it_uses(lake, on_cluster, monkeypatch, caplog):
    lake.configure(
        kafka=lake.settings["kafka"] | {"java": {"ssl.key.password": "of-kafka"}},
        schema_registry={"url": "http://127.0.0.1:1", "token": "of-the-registry"},
        mirrors={"shop": {"topics": "none.*", "database": "postgresql://reader:of-the-database@127.0.0.1:1/shop"}},
        spark=lake.settings["spark"] | {"conf": {"spark.lakehouse.secret": "of-spark"}},
    )
    sent, make_task = [], executors._task

    def recording(*arguments):
        task = make_task(*arguments)
        sent.append(zlib.decompress(inspect.getclosurevars(task).nonlocals["packed"]))
        return task

    monkeypatch.setattr(executors, "_task", recording)
    lake.declare("t", {"id": "int"}, key=["id"], source={"batch_records": 2})
    lake.sync("t", [{"id": key} for key in range(6)])
    lake.assert_sound("t")
    assert lake.rows("t", "id") == list(range(6)) and IN_PROCESS not in caplog.text
    logins = {tuple(re.findall(rb"of-(?:kafka|the-registry|the-database|spark)", task)) for task in sent}
    assert logins == {(), (b"of-kafka",)}


@pytest.mark.slow
def test_a_record_that_is_older_than_those_of_the_batch_before_keeps_its_place(lake, on_cluster):
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], source={"batch_records": 2})
    times = [10, 20, 90, 30, 40, 50, 95, 60]
    lake.sync("t", [Record({"id": 1, "n": n}, timestamp=START + time) for n, time in enumerate(times)])
    ordered = lake.rows("t", "offset", "order_time", layer="bronze")
    assert [round(time.timestamp() * 1000) - START for _, time in ordered] == [10, 20, 90, 90, 90, 90, 95, 95]
    assert lake.rows("t", "n") == [7]
    assert len(list(lake.store("t").paths["bronze"].glob("*.parquet"))) == 4


@pytest.mark.slow
def test_a_batch_with_a_new_column_is_applied_in_process_and_the_rest_on_the_cluster(lake, on_cluster):
    lake.declare("t", {"id": "int"}, key=["id"], new_columns="add", source={"batch_records": 2})
    applied = lake.sync("t", [{"id": key} | ({"note": "x"} if key > 4 else {}) for key in range(10)])
    assert lake.rows("t", "id", "note") == [(key, "x" if key > 4 else None) for key in range(10)]
    assert (applied.records_on_cluster, applied.written.inserted) == (6, 10)
    lake.assert_sound("t")


@pytest.mark.slow
def test_a_rebuild_writes_a_new_column_under_the_name_that_it_commits(lake, on_cluster, caplog):
    lake.declare("t", {"id": "int"}, delta_features=["column_mapping"], source={"batch_records": 2})
    lake.sync("t", [{"id": key, "n": -key} for key in range(4)])
    lake.redeclare("t", columns={"id": "int", "n": "int"})
    lake.run("backfill", "t", "--full")
    # By Spark, since delta-rs would find the column by its id.
    assert lake.query("SELECT n FROM silver.t ORDER BY id") == [{"n": -key} for key in range(4)]
    assert "again, on the cluster" in caplog.text and IN_PROCESS not in caplog.text


@pytest.mark.slow
def test_workers_that_cannot_see_the_storage_land_nothing(lake, on_cluster, monkeypatch, caplog):
    lake.declare("t", {"id": "int"}, source={"batch_records": 1})
    # The tasks take this function with them.
    monkeypatch.setattr(land_on_cluster, "is_table", lambda _: False)
    lake.sync("t", [{"id": key} for key in range(3)])
    assert f"{IN_PROCESS}, since the cluster could not do the work: a worker cannot see" in caplog.text
    assert lake.rows("t", "offset", layer="bronze") == [0, 1, 2]


@pytest.mark.slow
def test_verify_on_the_cluster_finds_what_it_finds_in_process(lake, on_cluster, caplog):
    lake.configure(ingest={"cluster_records": None})
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], source={"batch_records": 5})
    lake.sync("t", [{"id": key, "n": key} for key in range(20)])
    lake.delta("t").update(new_values={"n": -1}, predicate="id = 3")
    lake.delta("t", "bronze").delete('"offset" IN (7, 19)')
    lake.delta("t", "journal").delete("id BETWEEN 10 AND 14")
    expected = lake.verify("t")
    assert {each.what: each.count for each in expected.damage}["Kafka has records that bronze lacks"] == 2
    lake.configure(ingest={"cluster_records": 1})
    assert lake.verify("t") == expected and "compared the layers on the cluster" in caplog.text


def test_workers_with_another_release_are_refused_and_without_any_the_work_stays_here(
    lake, on_cluster, monkeypatch, caplog
):
    lake.declare("t", {"id": "int"}, key=["id"], source={"batch_records": 1})
    lake.produce("t", [{"id": key} for key in range(3)])
    own = executors.release()
    with monkeypatch.context() as patches:
        patches.setattr(executors, "release", lambda: "0.0.1+old")
        said = lake.run("sync", expect=2).stderr
    assert f"a worker has lakehouse-orchestration {own}, and this machine has 0.0.1+old" in said
    # The workers are then asked for a module that they do not have.
    monkeypatch.setattr(executors, "_MODULE", "elsewhere")
    assert "cannot take a large backlog" in lake.run("check", "--live").stderr
    lake.sync("t")
    assert lake.rows("t", "id") == [0, 1, 2]
    assert f"{IN_PROCESS}, since the cluster could not do the work: a worker lacks" in caplog.text
    assert len(bronze.extents(lake.store("t"), 1, 3)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("commit", range(4))
def test_a_kill_between_the_commits_of_a_backlog_loses_and_doubles_nothing(lake, on_cluster, commit):
    """They are bronze's, the journal's, history's and silver's. The change feed makes the last two a MERGE."""
    keys = {"key": ["id"], "history": True, "change_feed": True, "source": {"batch_records": 3}}
    lake.declare("t", {"id": "int", "n": "int"}, **keys)
    lake.sync("t", [{"id": 0, "n": -1}])
    lake.produce("t", [{"id": n % 4, "n": n} for n in range(12)])
    layer, calls = ("bronze", "journal", "history", "silver")[commit], []

    def dying(original):
        def at_commit(transaction, *note):
            # Not the first batch's, which is this process's own.
            if transaction._stored.path == lake.store("t").paths[layer] and (calls.append(1) or len(calls) > 1):
                raise KeyboardInterrupt
            return original(transaction, *note)

        return at_commit

    with contextlib.ExitStack() as patches, pytest.raises(KeyboardInterrupt):
        for kind in Transaction.__subclasses__():
            patches.enter_context(mock.patch.object(kind, "commit", dying(kind.commit)))
        lake.sync("t")
    lake.sync("t")
    assert lake.rows("t", "id", "n") == [(0, 8), (1, 9), (2, 10), (3, 11)]
    assert lake.rows("t_history", "n") == list(range(-1, 12))
    assert lake.assert_sound("t") == {"applied": 4, "superseded": 9}

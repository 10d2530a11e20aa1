"""Where a batch ran does not show in the data, and Spark runs only where it is needed."""

import json

import pytest

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.storage.delta_log import DeltaLog

from lake import wait_for
from readers import through_duckdb, through_spark

COLUMNS = {"id": "int", "n": "int"}


def test_all_readers_see_the_same_rows_and_spark_the_same_change_feed(lake, any_engine):
    lake.declare("t", COLUMNS, key=["id"], change_feed=True, delete_when="n = 0")
    for batch in ([(1, 1), (2, 1), (3, 1)], [(1, 2), (2, 0), (4, 1)], [(1, 3), (4, 0), (5, 1)], [(6, 1)]):
        lake.sync("t", [{"id": id, "n": n} for id, n in batch])
    path, expected = lake.store("t").paths["silver"], [(1, 3), (3, 1), (5, 1), (6, 1)]
    assert lake.rows("t", "id", "n") == through_duckdb(path, "id, n") == through_spark(lake, path, *COLUMNS) == expected
    assert through_spark(lake, path, *COLUMNS, "_change_type", readChangeFeed=True, startingVersion=0) == sorted(
        [
            *((id, 1, "insert") for id in range(1, 7)),
            *((id, 1, "delete") for id in (2, 4)),
            *((1, n, "update_preimage") for n in (1, 2)),
            *((1, n, "update_postimage") for n in (2, 3)),
        ]
    )


@pytest.mark.parametrize(
    "keys",
    [
        {},
        pytest.param(
            {
                "delta_features": ["deletion_vectors", "column_mapping", "type_widening"],
                "layout": {"cluster_by": ["n"]},
            },
            marks=pytest.mark.slow,
        ),
    ],
    ids=["plain", "every feature"],
)
def test_many_small_batches_leave_few_files_and_a_checkpoint_that_all_readers_open(lake, keys):
    lake.declare("t", COLUMNS | {"at": "timestamp_ntz"}, key=["id"], **keys)
    lake.sync("t", [{"id": id, "n": 0} for id in range(200)])
    producer = lake.producer()
    for n in range(1, 101):
        lake.produce("t", [{"id": n, "n": n}], producer)
        lake.sync("t")
    paths = lake.store("t").paths
    assert all(len(DeltaLog(paths[layer]).files) < 45 for layer in ("bronze", "journal", "silver"))
    version = DeltaLog(paths["silver"]).version
    lake.sync("t")
    assert DeltaLog(paths["silver"]).version == version
    for old in paths["silver"].glob("_delta_log/*"):
        if old.name[:20].isdecimal() and int(old.name[:20]) < 100:
            old.unlink()
    expected = [(id, id if id <= 100 else 0) for id in range(200)]
    assert through_spark(lake, paths["silver"], *COLUMNS) == through_duckdb(paths["silver"], "id, n") == expected
    # delta-rs reads no table with type widening.
    assert keys or lake.rows("t", *COLUMNS) == expected
    lake.run("verify")


def test_sql_outside_the_subset_runs_on_spark_and_status_says_why(lake):
    lake.declare("t", {"id": "int", "name": "string"}, rules=[{"name": "sounds", "sql": "soundex(name) = 'R163'"}])
    lake.sync("t", [{"id": 1, "name": "Robert"}, {"id": 2, "name": "Ann"}])
    assert (lake.rows("t", "id"), lake.reasons("t")) == ([1], {1: "rule sounds"})
    assert "the rule sounds has the function soundex" in lake.run("status").stdout
    lake.configure(ingest={"engine": "local"})
    with pytest.raises(UsageError, match=r"needs Spark, since .*soundex.*ingest\.engine"):
        lake.sync("t", [{"id": 3, "name": "Rupert"}])


def test_an_arrow_transform_needs_no_spark_and_must_keep_its_rows(lake):
    (lake.root / "transforms.py").write_text(
        "import pyarrow.compute as pc\n"
        "def double(rows):\n"
        "    rows = rows.filter(pc.field('n') >= 0)\n"
        "    return rows.set_column(rows.column_names.index('n'), 'n', pc.multiply(rows['n'], 2))\n"
    )
    lake.configure(ingest={"engine": "local"})
    lake.declare("t", COLUMNS, key=["id"], transform={"arrow": "transforms.py:double"})
    lake.sync("t", [{"id": 1, "n": 4}])
    lake.assert_sound("t")
    with pytest.raises(UsageError, match=r"transform\.arrow .* must return one row for each row"):
        lake.sync("t", [{"id": 2, "n": -1}])
    assert lake.rows("t", *COLUMNS) == [(1, 8)]


def test_the_daily_commands_work_where_java_fails(lake, tmp_path, monkeypatch):
    java = tmp_path / "jdk" / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\necho 'version \"17\"' >&2\nexit 1\n")
    java.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(java.parents[1]))

    def command(*arguments):
        started = lake.start(*arguments)
        output = started.communicate(timeout=120)[0]
        assert started.returncode == 0, output
        return output

    (lake.root / "lakehouse.yaml").unlink()
    command("init")
    (lake.root / "lakehouse.yaml").write_text(json.dumps({"kafka": lake.settings["kafka"]}))
    lake.create_topic("t")
    lake.produce("t", [{"id": 1}])
    command("add", lake.topic("t"))
    command("sync")
    with lake.start("stream") as stream:
        try:
            lake.produce("t", [{"id": 2}])
            wait_for(lambda: lake.rows("t", "id") == [1, 2])
        finally:
            stream.terminate()
    assert stream.returncode == 0
    command("verify")
    assert "local" in command("status")
    assert not (tmp_path / "started").exists()


def test_a_dataframe_transform_gets_each_column_in_its_declared_type(lake):
    (lake.root / "transforms.py").write_text(
        "def kind(rows):\n    return rows.selectExpr('* EXCEPT (kind)', 'typeof(at) AS kind')\n"
    )
    lake.declare("t", {"at": "timestamp_ntz", "kind": "string"}, transform={"python": "transforms.py:kind"})
    lake.sync("t", [{"at": "2026-03-01T10:00:00"}])
    assert lake.rows("t", "kind") == ["timestamp_ntz"]

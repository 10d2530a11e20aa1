"""Compaction, order, VACUUM and retention: by need, once, and never at the cost of a row."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pyarrow
import pyarrow.parquet
import pytest
from deltalake import DeltaTable, write_deltalake

from lakehouse_orchestration import build_definitions
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.writers import compaction

from lake import Lake, Record

COLUMNS = {"id": "int", "day": "date", "n": "int", "at": "timestamp", "ok": "boolean"}


def rows(keys, day=1, n=0):
    return [{"id": key, "day": f"2026-03-{day:02}", "n": n + key % 7} for key in keys]


def versions(lake):
    return {path.parent: LogFiles(path.parent).commits[-1] for path in lake.project.storage.glob("*/*/_delta_log")}


def in_small_files(lake, name, records):
    for start in range(0, len(records), 2):
        lake.sync(name, records[start : start + 2])


@pytest.mark.slow
def test_each_schedule_acts_by_need_beside_ingest_and_a_second_run_rewrites_nothing(lake):
    lake.configure(upkeep={"retention": "0s", "log_retention": "0s"}, schedules={"timezone": "Asia/Tokyo"})
    lake.declare("t", COLUMNS, key=["id"], layout={"file_size": "1MB", "compression": "gzip", "bloom_filters": ["id"]})
    in_small_files(lake, "t", rows(range(24)))
    for number in range(22):
        write_deltalake(lake.project.storage / "gold" / "g", pyarrow.table({"n": [number]}), mode="append")
    before, plan = versions(lake), lake.run("maintain", "--dry-run").stdout
    planned = {tuple(line.split()[:2]) for line in plan.splitlines()}
    assert {(name, "compact") for name in ("bronze.t", "journal.t", "silver.t", "gold.g")} <= planned
    assert ("gold.g", "checkpoint") in planned and versions(lake) == before
    assert json.loads(lake.run("status", "--json").stdout)["health"]["gold.g"]["small_files"] == 22

    definitions = build_definitions(lake.root)
    schedules = [definitions.resolve_schedule_def(f"{name}_schedule") for name in ("optimize", "vacuum", "backup_logs")]
    assert {(each.default_status.value, each.execution_timezone) for each in schedules} == {("RUNNING", "Asia/Tokyo")}
    with ThreadPoolExecutor(1) as beside, dg.DagsterInstance.ephemeral() as instance:
        ingest = beside.submit(lake.sync, "t", rows([3], n=100))
        for each in schedules:
            assert definitions.resolve_job_def(each.job_name).execute_in_process(instance=instance).success
            ingest.result()
        seen = instance.fetch_observations(dg.AssetKey(["gold", "g"]), 1).records[0].asset_observation
    assert seen.metadata["files"].value == 1
    for folder in ("silver/t", "gold/g"):
        assert len(list((lake.project.storage / folder).glob("*.parquet"))) == len(
            DeltaTable(lake.project.storage / folder).file_uris()
        )
    # Two if the MERGE came second.
    file, *others = lake.delta("t").file_uris()
    assert len(others) <= 1
    column = pyarrow.parquet.read_metadata(file).row_group(0).column(0).to_dict()
    assert column["compression"] == "GZIP" and column["bloom_filter_offset"]
    assert LogFiles(lake.project.storage / "gold" / "g").oldest > 20

    lake.run("maintain")
    before = versions(lake)
    assert lake.run("maintain").stdout == "Nothing needs upkeep.\n" and versions(lake) == before
    assert lake.rows("g", "n", layer="gold") == list(range(22))
    assert lake.assert_sound("t") == {"applied": 24, "superseded": 1}


def test_compaction_lets_a_batch_through_and_keeps_what_it_wrote(lake, monkeypatch):
    lake.declare("t", COLUMNS, key=["id"], layout={"file_size": "1MB"})
    in_small_files(lake, "t", rows(range(20)))
    write, batches = compaction.write_data_file, [rows([3], n=100)]

    def with_a_batch_meanwhile(*arguments):
        while batches:
            lake.sync("t", batches.pop())
        return write(*arguments)

    monkeypatch.setattr(compaction, "write_data_file", with_a_batch_meanwhile)
    assert "silver.t: compact" in lake.run("maintain", "silver.t").stdout
    assert lake.rows("t", "id", "n") == [(key, 103 if key == 3 else key % 7) for key in range(20)]
    actions = pyarrow.table(lake.delta("t").get_add_actions(flatten=True)).select(["num_records", "min.id", "max.id"])
    assert sorted(tuple(row.values()) for row in actions.to_pylist()) == [(2, 2, 3), (18, 0, 19)]
    assert lake.assert_sound("t") == {"applied": 20, "superseded": 1}


def test_zorder_leaves_other_partitions_and_a_merge_looks_at_one(lake):
    layout = {"partition_by": ["day"], "zorder_by": ["n"], "file_size": "1MB"}
    lake.declare("t", COLUMNS, key=["id"], layout=layout)
    in_small_files(lake, "t", rows(range(6), 1) + rows(range(10, 16), 2))
    assert "silver.t: zorder" in lake.run("maintain", "silver.t").stdout
    (untouched,) = [uri for uri in lake.delta("t").file_uris() if "03-01" in uri]
    lake.sync("t", rows([20], 2))
    assert "it has 1 file out of the order of n" in lake.run("maintain", "silver.t").stdout
    assert lake.run("maintain", "silver.t").stdout == "Nothing needs upkeep.\n"
    assert len(lake.delta("t").file_uris()) == 2 and untouched in lake.delta("t").file_uris()

    lake.sync("t", rows([3], 2))
    assert next(lake.delta("t").history())["operationMetrics"]["numTargetFilesRemoved"] == "1"
    assert [day.day for key, day in lake.rows("t", "id", "day") if key == 3] == [2]


def test_a_merge_keeps_the_rows_of_ordered_files_apart(lake):
    lake.configure(ingest={"deletion_vectors": False})
    lake.declare("t", COLUMNS, key=["id"], layout={"zorder_by": ["n"]})
    for keys in ([0, 7, 14], [1, 8, 15], [2, 9, 16]):
        lake.sync("t", rows(keys))
    lake.sync("t", rows([7, 9], 2))
    actions = pyarrow.table(lake.delta("t").get_add_actions(flatten=True)).select(["min.n", "max.n", "num_records"])
    assert sorted(tuple(row.values()) for row in actions.to_pylist()) == [(0, 0, 3), (1, 1, 3), (2, 2, 3)]


def test_a_layout_can_change_to_clustering_and_deleted_rows_are_purged(lake):
    lake.configure(upkeep={"retention": "0s"})
    layout = {"partition_by": ["day"], "optimize_writes": True}
    lake.declare("t", COLUMNS, key=["id"], delta_features=["deletion_vectors"], layout=layout)
    lake.sync("t", rows(range(20)))
    lake.redeclare("t", layout={"cluster_by": ["n"], "statistics": ["n"]})
    lake.sync("t", [Record(None, {"id": key}) for key in range(4)] + rows([30]))
    assert lake.store("t")["silver"].log.rows == 17
    done = lake.run("maintain", "silver.t").stdout
    assert all(f"silver.t: {action}" in done for action in ("purge", "cluster", "vacuum")), done
    assert not list(lake.store("t").paths["silver"].rglob("*.bin"))
    assert lake.run("maintain", "silver.t").stdout == "Nothing needs upkeep.\n"
    lake.run("backfill", "t", "--full")
    detail = lake.engine.spark.sql(f"DESCRIBE DETAIL {lake.sql_name('t')}").first()
    assert (detail.clusteringColumns, detail.partitionColumns) == (["n"], [])
    assert lake.rows("t", "id") == [*range(4, 20), 30]


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"layout": {"cluster_by": ["n"], "zorder_by": ["n"]}}, "takes the place of"),
        ({"layout": {"cluster_by": ["n"], "partition_by": ["day"]}}, "takes the place of"),
        ({"layout": {"zorder_by": ["day"], "partition_by": ["day"]}}, "is a partition column"),
        ({"layout": {"zorder_by": ["n"], "statistics": ["id"]}}, "has no statistics"),
        ({"layout": {"zorder_by": ["ok"]}}, "has no effect"),
        ({"layout": {"partition_by": ["at"]}}, "derive a date"),
        ({"layout": {"bloom_filters": ["idd"]}}, "did you mean 'id'"),
        ({"layout": {"file_size": "big"}}, "such as 512KB"),
        ({"bronze_retention": "7d"}, "needs every record"),
        ({"subject": "at"}, "string or integer"),
    ],
)
def test_what_delta_would_reject_or_ignore_is_refused(tmp_path, keys, refusal):
    project = Lake(tmp_path, {})
    project.declare("t", COLUMNS, source={"topic": "t"}, **keys)
    with pytest.raises(UsageError, match=refusal):
        _ = project.project


def test_check_warns_of_a_partition_for_each_key(tmp_path):
    project = Lake(tmp_path, {})
    project.declare("t", COLUMNS, source={"topic": "t"}, key=["id"], layout={"partition_by": ["id"]})
    assert "id has too many values" in project.run("check").stderr


def test_retention_keeps_what_the_live_rows_need_and_a_rebuild_that_would_lose_history_is_refused(lake):
    def old(key, n):
        return Record(None if n is None else {"id": key, "n": n}, {"id": key}, timestamp=1000 + (n or 9))

    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], bronze_retention="1d")
    lake.sync("t", [old(1, 1), old(1, 2), old(2, 1), old(2, None), old(3, 1), old(3, 2)])
    lake.land("t", [old(1, 3), old(1, 4)])
    lake.land("t", [{"id": 3, "n": 5}])
    assert "bronze.t: expire" in lake.run("maintain", "t").stdout
    assert lake.rows("t", "offset", layer="bronze") == [1, 3, 5, 6, 7, 8]
    assert len(lake.rows("t", "id", layer="journal")) == 3
    lake.sync("t")
    report = lake.verify("t")
    assert report.damage == [] and "3 superseded records" in report.notes[0].what
    assert "bronze_retention has removed" in lake.run("rewind", "t", "--to", "0", "--yes", expect=2).stderr
    lake.run("backfill", "t", "--full")
    assert lake.rows("t", "id", "n") == [(1, 4), (3, 5)]
    lake.redeclare("t", history=True)
    assert "would lose history" in lake.run("backfill", "t", "--full", expect=1).stderr


@pytest.mark.xdist_group("catalog")
def test_a_parquet_folder_is_converted_queried_and_maintained(lake):
    lake.configure(upkeep={"retention": "0s"})
    folder = lake.root / "old exports"
    for number in range(10):
        table = pyarrow.table({"n": [number], "day": [datetime.date(2026, 3, 1)]})
        pyarrow.parquet.write_to_dataset(table, folder, partition_cols=["day"])
    (folder / "notes.txt").write_text("kept")
    assert "notes.txt is not Parquet" in lake.run("convert", folder, expect=2).stderr
    (folder / "notes.txt").rename(folder / "_notes.txt")
    assert "converted.old_exports: 10 rows in 10 files" in lake.run("convert", folder).stdout
    assert "converted.old_exports: vacuum" in lake.run("maintain").stdout
    assert len(list(folder.glob("day=*/*.parquet"))) == 1 and (folder / "_notes.txt").exists()
    found = lake.run("sql", "SELECT sum(n) AS n, max(day) AS day FROM converted.old_exports", "--format", "json").stdout
    assert json.loads(found) == {"n": 45, "day": "2026-03-01"}

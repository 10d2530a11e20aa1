"""Seeded histories that Spark, delta-rs and the in-process writer make by turns. All three read each version alike."""

import contextlib
import os
import random
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.storage import restore_points
from lakehouse_orchestration.storage.data_files import live_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_checkpoints import write_checkpoint
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.upkeep import maintenance, rewriting, vacuuming
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.targets import Target
from lakehouse_orchestration.writers.local import LocalWriter

from foreign_logs import checkpoint_in_two_parts, commit_files, drop_statistics

SEEDS = range(int(os.environ.get("LAKEHOUSE_HISTORIES", "4")))
COLUMNS = pa.schema({"id": pa.int32(), "part": pa.string(), "n": pa.int32()})
PARTS = ["plain", "with space", "50%", None]
DELTA = "spark.databricks.delta."


class History:
    """`rows` is the model, by key. It is kept apart from all three writers."""

    def __init__(self, lake, seed):
        self.lake, self.rng, self.spark = lake, random.Random(seed), lake.engine.spark
        self.path = lake.project.storage / "silver" / "h"
        self.name, self.is_mapped, self.has_v2 = f"delta.`{self.path}`", seed % 2 == 1, False
        properties = {"delta.enableDeletionVectors": "true", "delta.checkpointInterval": "1000"}
        properties |= {"delta.columnMapping.mode": "name"} if self.is_mapped else {}
        partitioning = "PARTITIONED BY (part)" if seed % 4 in (1, 2) else ""
        self.spark.sql(
            f"CREATE TABLE {self.name} (id int, part string, n int) USING delta {partitioning} "
            f"TBLPROPERTIES ({', '.join(f'{key!r} = {value!r}' for key, value in properties.items())})"
        )
        self.rows, self.versions, self.next_key = {}, {0: {}}, 0

    def take(self, step):
        step(self)
        for version in range(max(self.versions) + 1, int(commit_files(self.path)[-1].stem) + 1):
            self.versions[version] = dict(self.rows)

    def new_rows(self):
        keys, self.next_key = range(self.next_key, self.next_key + 16), self.next_key + 16
        self.rows |= {key: (key, PARTS[key % 4], 0) for key in keys}
        return self.as_arrow(keys)

    def as_arrow(self, keys):
        return pa.Table.from_pylist([dict(zip(COLUMNS.names, self.rows[key], strict=True)) for key in keys], COLUMNS)

    def deleted_keys(self):
        keys = self.rng.sample(sorted(self.rows), min(2, len(self.rows)))
        self.rows = {key: row for key, row in self.rows.items() if key not in keys}
        return f"id IN ({', '.join(map(str, [-1, *keys]))})"

    def restored_version(self, oldest=1):
        self.rows = dict(self.versions[version := self.rng.randint(oldest, max(self.versions))])
        return version

    @property
    def ours(self):
        return LocalWriter(StoredTable(self.lake.engine, self.path), FileOptions(file_size=1 << 20))

    @property
    def target(self):
        """As a layer of a declared table, whose upkeep runs in process."""
        declared = Table.model_validate({"name": "none", "source": {"topic": "none"}, "columns": {"id": "int"}})
        return Target("silver.h", self.path, "none", declared, "silver")

    def checkpoint_on_spark(self, properties="", **settings):
        for key, value in settings.items():
            self.spark.conf.set(DELTA + key.replace("_", "."), value)
        self.spark.sql(f"ALTER TABLE {self.name} SET TBLPROPERTIES ('delta.checkpointInterval' = '1'{properties})")
        self.spark.sql(f"ALTER TABLE {self.name} SET TBLPROPERTIES ('delta.checkpointInterval' = '1000')")
        for key in settings:
            self.spark.conf.unset(DELTA + key.replace("_", "."))

    def assert_read_alike(self, versions):
        def as_tuples(rows):
            return sorted(tuple(row.values()) for row in rows.select(COLUMNS.names).to_pylist())

        frames = [f"SELECT {version} AS v, * FROM {self.name} VERSION AS OF {version}" for version in versions]
        by_spark = self.spark.sql(" UNION ALL ".join(frames)).collect()
        for version in versions:
            log, expected = DeltaLog(self.path, version), sorted(self.versions[version].values())
            assert sorted(tuple(row)[1:] for row in by_spark if row.v == version) == expected, f"Spark at {version}"
            by_delta_rs = pa.table(DeltaTable(self.path, version=version).scan())
            assert as_tuples(by_delta_rs) == expected, f"delta-rs at {version}"
            assert sorted(row for rows in live_rows(log, log.files) for row in as_tuples(rows)) == expected, version
            assert log.rows == len(expected), f"the count at {version}"


def spark_appends(history):
    history.spark.createDataFrame(history.new_rows()).coalesce(1).write.mode("append").save(str(history.path))


def spark_deletes(history):
    history.spark.sql(f"DELETE FROM {history.name} WHERE {history.deleted_keys()}")


def spark_optimizes(history):
    history.spark.sql(f"OPTIMIZE {history.name}")


def spark_restores(history):
    history.spark.sql(f"RESTORE TABLE {history.name} TO VERSION AS OF {history.restored_version()}")


def spark_checkpoints_in_parts(history):
    history.checkpoint_on_spark(checkpoint_partSize="3")


def spark_checkpoints_without_json_statistics(history):
    history.checkpoint_on_spark(", 'delta.checkpoint.writeStatsAsJson' = 'false'")


def spark_checkpoints_as_v2(history):
    form = history.rng.choice(["json", "parquet"])
    history.checkpoint_on_spark(", 'delta.checkpointPolicy' = 'v2'", checkpointV2_topLevelFileFormat=form)


def delta_rs_appends(history):
    write_deltalake(history.path, history.new_rows(), mode="append")


def delta_rs_deletes(history):
    DeltaTable(history.path).delete(history.deleted_keys())


def delta_rs_optimizes(history):
    DeltaTable(history.path).optimize.compact()


def delta_rs_checkpoints(history):
    DeltaTable(history.path).create_checkpoint()


def delta_rs_compacts_the_log(history):
    DeltaTable(history.path).compact_logs(max(history.versions) - 2, max(history.versions))


def a_writer_dies_in_its_checkpoint(history):
    checkpoint_in_two_parts(history.path, is_finished=False)


def we_append(history):
    history.ours.append([history.new_rows()])


def we_append_without_statistics(history):
    we_append(history)
    drop_statistics(commit_files(history.path)[-1])


def we_merge(history):
    deleted, *updated = history.rng.sample(sorted(history.rows), 3)
    history.rows |= {key: (*history.rows[key][:2], history.rng.randrange(1000)) for key in updated}
    history.ours.merge(history.as_arrow(updated), history.as_arrow([deleted]), ["id"])
    del history.rows[deleted]


def we_compact(history):
    stats = FileStats(history.lake.project, history.target)
    rewriting.rewrite(history.lake.engine, stats, stats.files)


def we_restore(history):
    history.ours.restore(history.restored_version())


def we_checkpoint(history):
    if (version := max(history.versions)) not in LogFiles(history.path).checkpoints:
        write_checkpoint(LogFiles(history.path), version)


STEPS = [
    *(spark_appends, spark_deletes, spark_deletes, spark_optimizes, spark_restores),
    *(spark_checkpoints_in_parts, spark_checkpoints_without_json_statistics),
    *(delta_rs_checkpoints, delta_rs_compacts_the_log, a_writer_dies_in_its_checkpoint),
    *(we_append, we_append_without_statistics, we_merge, we_merge, we_merge, we_compact, we_restore, we_checkpoint),
]
# delta-rs does not write a table with column mapping.
UNMAPPED_STEPS = [delta_rs_appends, delta_rs_deletes, delta_rs_optimizes]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_three_writers_and_three_readers_agree_at_every_kept_version(lake, seed):
    lake.configure(upkeep={"retention": "1h", "log_retention": "1h"})
    history = History(lake, seed)
    steps = STEPS + ([] if history.is_mapped else UNMAPPED_STEPS)
    for step in [spark_appends, we_append, we_merge, *history.rng.sample(steps, len(steps))]:
        history.take(step)
    saved = history.rng.randint(1, max(history.versions) // 2)
    restore_points.save(LogFiles(history.path), saved, with_note=False)
    if seed % 4 > 1:
        # Only Spark writes the table from here on.
        for step in (spark_checkpoints_as_v2, spark_deletes, spark_checkpoints_as_v2, spark_deletes):
            history.take(step)
    history.assert_read_alike(history.versions)

    horizon, two_hours_ago = max(history.versions) - history.rng.randint(1, 6), time.time() - 7200
    for file in history.path.rglob("*"):
        with contextlib.suppress(ValueError):
            if int(file.name[:20]) > horizon:
                continue
        os.utime(file, (two_hours_ago, two_hours_ago))
    done = list(maintenance.maintain(lake.engine, history.target, [vacuuming.vacuum, vacuuming.log_trim]))
    assert {task.action for task in done} == {"vacuum", "trim log"}
    history.take(lambda _: None)
    history.ours.restore(saved)
    history.rows = dict(history.versions[saved])
    history.take(lambda _: None)
    history.take(lambda _: history.ours.restore(history.restored_version(horizon)))
    history.assert_read_alike(range(horizon, max(history.versions) + 1))

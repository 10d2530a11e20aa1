"""Whether disk use follows the changes, and whether a table's log costs more as it gets older."""

import contextlib
import os
import random
import statistics
import time

import time_machine

from benchmarks.aged_log import A_DAY_OF_COMMITS, A_FULL_LOG, add_commits, date_back
from benchmarks.workload import Bench
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.ingest.sync import Synced, catch_up
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.project import load_project
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.tables.version_limits import pause_after_last_batch
from lakehouse_orchestration.upkeep import maintenance, targets

ROWS, RATE = 1_000_000, 20
MINUTE, HOUR, DAY = 60, 3600, 86_400


def on_disk(folder):
    """In whole blocks, as `du` counts."""
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in [".", *names])
    return sum(512 * os.lstat(path).st_blocks for path in paths)


def first_minute(bench):
    print(f"{RATE} random updates a second into {ROWS:,} rows, by stream")
    bench.declare("updated")
    bench.produce("updated", range(ROWS), "c")
    bench.sync("updated")
    rng, loaded = random.Random(1), on_disk(bench.silver("updated"))
    with bench.streaming("updated"):
        start = time.monotonic()
        for number in range(1, MINUTE * RATE + 1):
            bench.produce("updated", [rng.randrange(ROWS)], "u", wait=False)
            time.sleep(max(0, start + number / RATE - time.monotonic()))
        while bench.progress("updated").records < ROWS + MINUTE * RATE:
            time.sleep(0.1)
    grown = on_disk(bench.silver("updated")) - loaded
    print(f"  in a minute, silver's {loaded / 1e6:.1f} MB grew by {grown / 1e6:.1f} MB, or {grown / loaded:.0%}")


def _maintain(engine, name, planners):
    for target in targets.select(engine.project, [name]):
        list(maintenance.maintain(engine, target, planners))


class _Week:
    """Real batches and real upkeep, under a clock that is moved on."""

    def __init__(self, bench, clock, engine, intake):
        self.bench, self.clock, self.engine, self.intake = bench, clock, engine, intake
        self.table, self.rng, self.changes = engine.project.table("orders"), random.Random(1), 0

    def apply(self, keys, operation):
        self.bench.produce("orders", keys, operation)
        catch_up(self.engine, self.table, self.intake, synced := Synced())
        assert not synced.errors, synced.errors

    def trade(self, seconds):
        """All the updates of that time at once."""
        self.clock.shift(seconds)
        self.apply(self.rng.choices(range(ROWS), k=round(seconds * RATE)), "u")
        self.changes += round(seconds * RATE)
        # The broker is trimmed when this file is an hour old.
        if (tried := self.engine.project.runtime / "kafka" / "trim.tried").stat().st_mtime > time.time():
            os.utime(tried, (time.time(), time.time()))

    def trade_as_a_stream(self, seconds):
        ends, interval = (
            time.time() + seconds,
            self.engine.project.settings.ingest.batch_interval(RATE, has_features=False),
        )
        while time.time() < ends:
            self.trade(max(interval, pause_after_last_batch(TableStore(self.engine, "orders"))[0]))

    def maintain(self, planners):
        for folder in (self.engine.project.storage, self.engine.project.log_backup):
            date_back(folder, time.time())
        _maintain(self.engine, "orders", planners)


def _a_week(root, settings, times_live, streamed_minutes):
    """Its last minutes have every batch of a stream, for longer than silver keeps every version.

    Before those, the updates come by the hour for a day, and by the day before that, as the restore points do.
    """
    bench, peak = Bench(root), 0
    (root / "lakehouse.yaml").write_text(settings)
    bench.declare("orders")
    project, hourly = load_project(root), [*maintenance.OPTIMIZE[:2], *maintenance.WITHIN_LIMITS, *maintenance.BACKUP]
    with (
        time_machine.travel(time.time() - 7 * DAY - 2 * HOUR, tick=False) as clock,
        contextlib.closing(Intake(Kafka(project))) as intake,
    ):
        week = _Week(bench, clock, Engine(project), intake)
        week.apply(range(ROWS), "c")
        for _ in range(6):
            week.trade(DAY)
            week.maintain([*hourly, *maintenance.VACUUM])
        for _ in range(24 - streamed_minutes // 60):
            week.trade(HOUR)
            week.maintain(hourly)
        for minute in range(10, streamed_minutes + 1, 10):
            week.trade_as_a_stream(10 * MINUTE)
            peak = max(peak, on_disk(root))
            week.maintain(hourly if minute % 60 == 0 else hourly[2:])
    bench.run("verify")
    bench.run("down")
    live = sum(DeltaLog(target.path).size for target in targets.select(project, None))
    parts = {name: on_disk(root / name) for name in ("lake/silver", "lake/journal", "lake/bronze", "lake-logs")}
    parts["the broker"] = on_disk(project.runtime / "kafka")
    print(f"  {week.changes:,} changes; {live / 1e9:.2f} GB live; {peak / 1e9:.2f} GB on disk at the most")
    print(f"  after upkeep: {', '.join(f'{name} {size / 1e9:.2f} GB' for name, size in parts.items())}")
    allowed = times_live * live + 300 * week.changes
    print(f"  {peak / allowed:.0%} of the target: {times_live} times the live bytes, and 300 bytes for each change")


def a_week(bench):
    print("A simulated week of those updates, in a project of its own")
    _a_week(bench.root / "week", "{}", 3, streamed_minutes=200)


def a_week_without_vectors(bench):
    print("The same week without deletion vectors")
    _a_week(bench.root / "week_without_vectors", "ingest: {deletion_vectors: false}", 50, streamed_minutes=60)


def _stream_for(bench, name, days):
    """The last day is whole, and has had no upkeep. Each earlier one has a full log's commits, and then its upkeep."""
    bench.declare(name)
    bench.produce(name, range(1000), "c")
    bench.sync(name)
    project, began = load_project(bench.root), time.time() - days * DAY
    for target in targets.select(project, [name]):
        date_back(target.path, began)
    for day in range(1, days):
        add_commits(bench.silver(name), A_FULL_LOG, began + (day - 1) * DAY, began + day * DAY)
        with time_machine.travel(began + day * DAY, tick=False):
            _maintain(Engine(project), name, maintenance.VACUUM)
            date_back(bench.silver(name), time.time())
    add_commits(bench.silver(name), A_DAY_OF_COMMITS, began + (days - 1) * DAY, began + days * DAY)


def thirty_days(bench):
    print("A stream's log on day 30 against day 2")
    names = {"day_2": 2, "day_30": 30}
    for name, days in names.items():
        _stream_for(bench, name, days)

    def one_record(name):
        bench.produce(name, [0], "u")
        return bench.sync(name)

    def vacuum(name):
        start = time.perf_counter()
        _maintain(Engine(load_project(bench.root)), name, maintenance.VACUUM)
        return time.perf_counter() - start

    def compare(work, measure, rounds):
        young, old = map(statistics.median, zip(*(map(measure, names) for _ in range(rounds)), strict=True))
        print(f"  {work}: {old:.1f} s against {young:.1f} s, or {old / young:.2f} times as long")

    compare("a sync of one record, after a day with no upkeep", one_record, 3)
    compare("that day's VACUUM", vacuum, 1)
    compare("a sync of one record after that", one_record, 3)
    bench.forget_tables()

"""Steady traffic, by `stream` and by sensor; and whether a stream wears out."""

import json
import os
import random
import statistics
import time

import numpy

from benchmarks.aged_log import A_FULL_LOG, add_commits, date_back
from benchmarks.memory import Peak, resident
from lakehouse_orchestration.storage.log_files import LogFiles

RATE = 10_000
MINUTES = float(os.environ.get("BENCH_MINUTES", "10"))
BATCHES = int(os.environ.get("BENCH_BATCHES", "5000"))


def _trade(bench, name, rate=RATE, minutes=MINUTES):
    """Half the events are new rows, and half update one of the newest 50,000."""
    rng, start, step = random.Random(1), time.monotonic(), rate // 20
    for tick in range(1, round(minutes * 600) + 1):
        newest = tick * step
        bench.produce(name, range(newest - step, newest), "c", wait=False)
        bench.produce(name, rng.choices(range(max(0, newest - 50_000), newest), k=step), "u", wait=False)
        time.sleep(max(0, start + tick / 10 - time.monotonic()))
    bench.produce(name, [], "u")
    print(f"  produced {2 * newest:,} events at {2 * newest / (time.monotonic() - start):,.0f} a second")
    while bench.progress(name).records < 2 * newest:
        time.sleep(2)
    assert bench.count(name) == newest


def _lags(bench, name, since):
    """When each record was sent, and how much later the silver commit that covers its batch was on disk."""
    readable, silver = {}, bench.delta(name)
    for commit in silver.history(silver.version() + 1 - since):
        if batch := json.loads(commit.get("userMetadata") or "{}").get("note", {}).get("batch"):
            readable[batch] = (bench.silver(name) / "_delta_log" / f"{commit['version']:020}.json").stat().st_mtime
    batches = sorted(readable)
    records = bench.delta(name, "bronze").to_pyarrow_dataset().to_table(columns=["batch", "timestamp"])
    sent = records["timestamp"].cast("int64").to_numpy() / 1e6
    return sent, numpy.array([readable[batch] for batch in batches])[
        numpy.searchsorted(batches, records["batch"])
    ] - sent


def _report(bench, *names, since=0):
    sent, lag = map(numpy.concatenate, zip(*(_lags(bench, name, since) for name in names), strict=True))
    minute = (sent - sent.min() + 1e-3) // 60
    medians = " ".join(f"{numpy.median(lag[minute == each]):.1f}" for each in range(max(1, int(minute.max()))))
    print(f"  95% readable within {numpy.percentile(lag, 95):.1f} s, and all within {lag.max():.1f} s")
    print(f"  median lag by minute: {medians}")


def steady_stream(bench):
    print(f"{RATE:,} events a second for {MINUTES:g} minutes, by stream")
    bench.declare("streamed")
    with bench.streaming("streamed"), Peak(bench.processes) as peak:
        _trade(bench, "streamed")
    _report(bench, "streamed")
    print(f"  peak {peak.gigabytes:.1f} GB")


def _with_full_logs(bench, name):
    """Returns silver's version. Upkeep drops the oldest third of the commits during the run."""
    bench.declare(name)
    bench.sync(name)
    began = time.time() - A_FULL_LOG / 2
    for layer in ("bronze", "journal", "silver"):
        date_back(table := bench.project.storage / layer / name, began)
        add_commits(table, A_FULL_LOG, began, began + A_FULL_LOG / 2)
    return bench.delta(name).version()


def full_log_stream(bench):
    print(f"The same stream, into layers whose logs have {A_FULL_LOG:,} commits")
    since = _with_full_logs(bench, "aged")
    with bench.streaming("aged"), Peak(bench.processes) as peak:
        _trade(bench, "aged")
    _report(bench, "aged", since=since)
    print(f"  peak {peak.gigabytes:.1f} GB; silver's log now begins at {LogFiles(bench.silver('aged')).oldest:,}")


def steady_sensor(bench):
    print(f"{RATE:,} events a second for {MINUTES:g} minutes, by sensor")
    bench.forget_tables()
    bench.declare("sensed")
    _trade_by_sensor(bench, "sensed")


def full_log_sensor(bench):
    print(f"The same sensor, into layers whose logs have {A_FULL_LOG:,} commits")
    bench.forget_tables()
    _trade_by_sensor(bench, "aged_sensed", since=_with_full_logs(bench, "aged_sensed"))


def _trade_by_sensor(bench, name, since=0):
    # So that the hourly compaction is always part of it. A backup of the logs is due every ten minutes.
    halfway = (time.gmtime().tm_min + round(MINUTES / 2) + 1) % 60
    with bench.settings(schedules={"optimize": f"{halfway} * * * *"}):
        with bench.daemon():
            _trade(bench, name)
        _report(bench, name, since=since)


def fifty_thousand(bench):
    print(f"50,000 events a second for {MINUTES / 2:g} minutes, by stream")
    bench.declare("flooded")
    with bench.streaming("flooded"):
        _trade(bench, "flooded", 50_000, MINUTES / 2)
    _report(bench, "flooded")


def two_hundred_tables(bench):
    print(f"200 tables with 50 events a second each for {MINUTES / 5:g} minutes, by one stream")
    bench.forget_tables()
    names, seconds = [f"table_{number}" for number in range(200)], round(MINUTES * 12)
    for name in names:
        bench.declare(name)
        bench.produce(name, [0], "c", wait=False)

    def wait_until_applied(count):
        for name in names:
            while bench.progress(name).records < count:
                time.sleep(1)

    with bench.streaming(), Peak(bench.processes) as peak:
        wait_until_applied(1)
        start = time.monotonic()
        for second in range(seconds):
            for name in names:
                bench.produce(name, range(25 * second, 25 * second + 50), "u", wait=False)
            time.sleep(max(0, start + second + 1 - time.monotonic()))
        bench.produce(names[0], [], "u")
        wait_until_applied(1 + 50 * seconds)
    assert {bench.count(name) for name in names} == {25 * seconds + 25}
    _report(bench, *names)
    print(f"  peak {peak.gigabytes:.1f} GB")
    bench.forget_tables()


def endurance(bench):
    """The old stream takes turns with a new one, so that both meet the same machine."""
    print(f"Batch {BATCHES:,} of a stream against batch 10, each of 100 updates")
    rng, sent = random.Random(1), {"old": 0, "young": 0}

    def batch(name):
        start, sent[name] = time.perf_counter(), sent[name] + 100
        bench.produce(name, rng.sample(range(10_000), 100), "u")
        while bench.progress(name).records < sent[name]:
            time.sleep(0.002)
        return time.perf_counter() - start

    # The usual pause between batches would hide what a batch costs.
    with bench.settings(ingest={"batch_interval_ms": 0}):
        for name in sent:
            bench.declare(name)
            bench.produce(name, range(10_000), "c")
            sent[name] = 10_000
        with bench.streaming("old") as old:
            for number in range(1, BATCHES - 9):
                batch("old")
                if number in (10, BATCHES - 10) or number % 1000 == 0:
                    total, mapped = resident(old) / 1e6, old.memory_info().shared / 1e6
                    print(f"  batch {number:5}: {total:.0f} MB ({mapped:.0f} mapped), {old.num_fds()} open files")
            with bench.streaming("young"):
                batch("young")
                pairs = [(batch("old"), batch("young")) for _ in range(21)]
    late, early = map(statistics.median, zip(*pairs, strict=True))
    print(f"  {late:.3f} s against {early:.3f} s: {late / early:.2f} times as long")

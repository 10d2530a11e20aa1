"""Steady traffic, by `stream` and by sensor; and whether a stream wears out."""

import json
import os
import random
import statistics
import time

import numpy

from benchmarks.memory import Peak, resident

RATE = 10_000
MINUTES = float(os.environ.get("BENCH_MINUTES", "10"))
BATCHES = int(os.environ.get("BENCH_BATCHES", "5000"))


def _trade(bench, name):
    """Half the events are new rows, and half update one of the newest 50,000."""
    rng, start, step = random.Random(1), time.monotonic(), RATE // 20
    for tick in range(1, round(MINUTES * 600) + 1):
        newest = tick * step
        bench.produce(name, range(newest - step, newest), "c", wait=False)
        bench.produce(name, rng.choices(range(max(0, newest - 50_000), newest), k=step), "u", wait=False)
        time.sleep(max(0, start + tick / 10 - time.monotonic()))
    bench.produce(name, [], "u")
    print(f"  produced {2 * newest:,} events at {2 * newest / (time.monotonic() - start):,.0f} a second")
    while bench.progress(name).records < 2 * newest:
        time.sleep(2)
    assert bench.count(name) == newest


def _report(bench, name):
    """A record is readable once the first silver commit that covers its batch is on disk."""
    readable = {}
    for commit in bench.delta(name).history():
        if batch := json.loads(commit.get("userMetadata") or "{}").get("note", {}).get("batch"):
            readable[batch] = (bench.silver(name) / "_delta_log" / f"{commit['version']:020}.json").stat().st_mtime
    batches = sorted(readable)
    records = bench.delta(name, "bronze").to_pyarrow_dataset().to_table(columns=["batch", "timestamp"])
    sent = records["timestamp"].cast("int64").to_numpy() / 1e6
    lag = numpy.array([readable[batch] for batch in batches])[numpy.searchsorted(batches, records["batch"])] - sent
    minute = (sent - sent.min()) // 60
    medians = " ".join(f"{numpy.median(lag[minute == each]):.1f}" for each in range(max(1, int(MINUTES))))
    print(f"  95% readable within {numpy.percentile(lag, 95):.1f} s; median lag by minute: {medians}")


def steady_stream(bench):
    print(f"{RATE:,} events a second for {MINUTES:g} minutes, by stream")
    bench.declare("streamed")
    with bench.streaming("streamed"), Peak(bench.processes) as peak:
        _trade(bench, "streamed")
    _report(bench, "streamed")
    print(f"  peak {peak.gigabytes:.1f} GB")


def steady_sensor(bench):
    print(f"{RATE:,} events a second for {MINUTES:g} minutes, by sensor")
    bench.forget_tables()
    bench.declare("sensed")
    with bench.daemon():
        _trade(bench, "sensed")
    _report(bench, "sensed")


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
                if number in (10, BATCHES // 5, BATCHES // 2, BATCHES - 10):
                    print(f"  batch {number:5}: {resident(old) / 1e6:.0f} MB, {old.num_fds()} open files")
            with bench.streaming("young"):
                batch("young")
                pairs = [(batch("old"), batch("young")) for _ in range(21)]
    late, early = map(statistics.median, zip(*pairs, strict=True))
    print(f"  {late:.3f} s against {early:.3f} s: {late / early:.2f} times as long")

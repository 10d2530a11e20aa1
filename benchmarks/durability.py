"""What it costs to sync each write to the disk."""

import contextlib
import os
import random
import statistics

from benchmarks.peers import streamed

ROWS, UPDATES, ROUNDS = 1_000_000, 10_000, 3


def durability(bench):
    """With BENCH_CHECKOUT, the code in that folder takes its turns too."""
    print("With syncs to the disk, against without")
    (unsynced := bench.root / "unsynced").mkdir()
    (unsynced / "sitecustomize.py").write_text("import os\nos.fsync = lambda descriptor: None\n")
    variants = {"synced": {}, "unsynced": {"env": os.environ | {"PYTHONPATH": str(unsynced)}}}
    variants |= {"checkout": {"cwd": folder}} if (folder := os.environ.get("BENCH_CHECKOUT")) else {}
    rng = random.Random(1)

    def compare(work, measure, rounds=ROUNDS):
        seconds = {name: [] for name in variants}
        for _ in range(rounds):
            for name, bench.process_options in variants.items():
                seconds[name].append(measure(name))
        synced, *others = medians = [statistics.median(times) for times in seconds.values()]
        ratios = (f"{synced / other:.2f} times {name}" for name, other in zip(list(seconds)[1:], others, strict=True))
        print(f"  {work}: {' against '.join(f'{median:.2f} s' for median in medians)}; {', '.join(ratios)}")

    def load(name):
        bench.run("drop", name, "--yes")
        return bench.sync(name)

    def update(name, apply):
        bench.produce(name, rng.sample(range(ROWS), UPDATES), "u")
        return apply(name)

    for name in variants:
        bench.declare(name)
        bench.produce(name, range(ROWS), "c")
    compare(f"a load of {ROWS:,}", load)
    compare(f"{UPDATES:,} updates by sync", lambda name: update(name, bench.sync))
    with contextlib.ExitStack() as streams:
        for name, bench.process_options in variants.items():
            bench.pause_marker(name).touch()
            streams.enter_context(bench.streaming(name))
        compare("the same by stream", lambda name: update(name, lambda _: streamed(bench, name)), rounds=3 * ROUNDS)
    bench.process_options = {}
    bench.forget_tables()

"""`make bench`, or some of it: `make bench ARGS="rules peers"`."""

import pathlib
import random
import statistics
import subprocess
import sys
import tempfile

from deltalake import DeltaTable

from benchmarks.native import Native
from benchmarks.workload import COLUMNS, Bench
from lakehouse_orchestration.engine.connect_server import engine_server
from lakehouse_orchestration.project.loading import load_project

WARM_UP = 100_000
WARM_ROUNDS = 3
TEN_RULES = [
    *(
        "amount >= 0",
        "amount < 1000000",
        "id >= 0",
        "customer_id BETWEEN 0 AND 9999",
        "length(status) <= 20",
        "revision > 0",
    ),
    *("status IN ('placed', 'paid')", "status RLIKE '^[a-z]+$'", "customer_id <= id", "status <> 'paid' OR amount > 0"),
]


def rows_of(path):
    return DeltaTable(path).to_pyarrow_dataset().to_table(columns=list(COLUMNS)).sort_by("id")


def alternating(bench, batches, rounds=6):
    """Median seconds of a sync for each table. They take turns, after rounds that warm the engine."""
    seconds = {name: [] for name in batches}
    for number in range(WARM_ROUNDS + rounds):
        for name in list(batches)[:: 1 if number % 2 else -1]:
            bench.produce(name, batches[name](number), "u")
            seconds[name].append(bench.sync(name))
    for name, taken in seconds.items():
        print(f"  {name:10} {' '.join(f'{each:5.1f}' for each in taken[WARM_ROUNDS:])} s")
    return [statistics.median(taken[WARM_ROUNDS:]) for taken in seconds.values()]


def rules(bench):
    print("A batch of 100,000 new rows, with no rule and with ten")
    bench.declare("no_rules", [])
    bench.declare("ten_rules", [{"name": f"r{index}", "sql": sql} for index, sql in enumerate(TEN_RULES)])
    without, with_ten = alternating(
        bench, dict.fromkeys(("no_rules", "ten_rules"), lambda n: range(n * 100_000, (n + 1) * 100_000))
    )
    print(f"  ten rules add {with_ten / without - 1:+.1%}")


def peers(bench):
    rng, folder = random.Random(1), bench.root / "peers"
    folder.mkdir()
    command = [sys.executable, "-m", "benchmarks.textbook", bench.broker, str(folder)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as textbook:

        def race(title, name, native, keys, operation):
            bench.produce(name, keys, operation)
            ours = bench.sync(name)
            print(name, file=textbook.stdin, flush=True)
            theirs, script = float(textbook.stdout.readline()), native.catch_up(len(keys))
            if title:
                print(
                    f"  {title:32} sync {ours:5.1f} s, textbook {theirs:5.1f} s, native {script:4.1f} s; "
                    f"sync is {theirs / ours:.2f} times as fast as textbook"
                )

        print("Beside the textbook pipeline and the native script")
        for name, count in (("warm_up", WARM_UP), ("orders", 1_000_000)):
            bench.declare(name)
            native, is_timed = Native(bench.broker, name, folder / f"{name}_native"), count > WARM_UP
            race(is_timed and f"{count:,} into an empty table", name, native, range(count), "c")
            for _ in range(2):
                race(is_timed and "10,000 random updates", name, native, rng.sample(range(count), 10_000), "u")
    assert rows_of(bench.silver(name)).equals(rows_of(native.path).cast(rows_of(bench.silver(name)).schema))
    assert rows_of(folder / name).equals(rows_of(native.path).cast(rows_of(folder / name).schema))
    print("  all three tables are equal")
    for label, path in (("sync", bench.silver(name)), ("textbook", folder / name)):
        merged = next(iter(DeltaTable(path).history(1)))["operationMetrics"]
        print(
            f"  the last MERGE of {label} rewrote {merged['numTargetFilesRemoved']} files, "
            f"{int(merged['numTargetBytesRemoved']) / 1e6:.0f} MB"
        )


def main(names):
    scenarios = {scenario.__name__: scenario for scenario in (rules, peers)}
    if unknown := set(names) - scenarios.keys():
        sys.exit(f"No benchmark {', '.join(unknown)}; choose from {', '.join(scenarios)}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(pathlib.Path(folder))
        try:
            for name in names or scenarios:
                scenarios[name](bench)
            engine = engine_server(load_project(folder)).process()
            print(f"The engine ended at {engine.memory_info().rss / 1e9:.1f} GB resident")
        finally:
            subprocess.run(bench.command("down"), check=False, capture_output=True)


main(sys.argv[1:])

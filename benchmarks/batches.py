"""`lakehouse sync` against itself: with more rules, a hot key, a larger table, a longer backlog."""

import random
import statistics

from benchmarks.memory import Peak
from benchmarks.stages import profile

TEN_RULES = [
    *("amount >= 0", "amount < 1000000", "id >= 0", "customer_id BETWEEN 0 AND 9999", "length(status) <= 20"),
    *("revision > 0", "status IN ('placed', 'paid')", "status RLIKE '^[a-z]+$'", "customer_id <= id"),
    "status <> 'paid' OR amount > 0",
]


def alternating(bench, batches, rounds, warm_rounds=1):
    """Median seconds of a sync for each table. They take turns, after rounds that warm the broker."""
    seconds = {name: [] for name in batches}
    for number in range(warm_rounds + rounds):
        for name in list(batches)[:: 1 if number % 2 else -1]:
            bench.produce(name, batches[name](number), "u")
            seconds[name].append(bench.sync(name))
    for name, taken in seconds.items():
        print(f"  {name:12} {' '.join(f'{each:5.1f}' for each in taken[warm_rounds:])} s")
    return [statistics.median(taken[warm_rounds:]) for taken in seconds.values()]


def rules(bench):
    print("A batch of 100,000 new rows, with no rule and with ten")
    bench.declare("no_rules", [])
    bench.declare("ten_rules", [{"name": f"r{index}", "sql": sql} for index, sql in enumerate(TEN_RULES)])
    new_rows = dict.fromkeys(("no_rules", "ten_rules"), lambda n: range(n * 100_000, (n + 1) * 100_000))
    without, with_ten = alternating(bench, new_rows, 6, 2)
    print(f"  ten rules add {with_ten / without - 1:+.1%}")


def hot_keys(bench):
    print("100,000 updates into 100,000 rows: one for each key, or half of them for one key")
    keys = range(100_000)
    for name in ("even", "hot"):
        bench.declare(name)
        bench.produce(name, keys, "c")
        bench.sync(name)
    even, hot = alternating(bench, {"even": lambda _: keys, "hot": lambda _: [7 if k % 4 < 2 else k for k in keys]}, 3)
    print(f"  the hot batch takes {hot / even:.2f} times as long")


def scale(bench):
    print("A backlog of 10,000,000 events against one of 1,000,000")
    sizes, seconds = {"million": 1_000_000, "ten_million": 10_000_000}, []
    for name, count in sizes.items():
        bench.declare(name)
        bench.produce(name, range(count), "c")
        with Peak(bench.processes) as peak:
            seconds.append(bench.sync(name))
        assert bench.count(name) == count
        print(f"  {name:12} {seconds[-1]:5.1f} s, peak {peak.gigabytes:.1f} GB")
    print(f"  it takes {seconds[1] / seconds[0]:.1f} times as long")
    print("10,000 updates among the newest 100,000 keys of each")
    rng = random.Random(1)
    recent = {name: lambda _, n=count: rng.sample(range(n - 100_000, n), 10_000) for name, count in sizes.items()}
    small, large = alternating(bench, recent, 3)
    print(f"  the larger table takes {large / small:.2f} times as long")


def verifying(bench):
    print("verify of 1,000,000 rows against their load")
    shares = []
    for name in ("verified_1", "verified_2", "verified_3"):
        bench.declare(name)
        bench.produce(name, range(1_000_000), "c")
        load, verify = bench.sync(name), bench.run("verify", name)
        shares.append(verify / load)
        print(f"  load {load:.2f} s, verify {verify:.2f} s")
    print(f"  it takes {statistics.median(shares):.2f} times as long")


def stages(bench):
    print("Where the time goes")
    rng = random.Random(1)
    bench.declare("profiled")
    bench.produce("profiled", range(1_000_000), "c")
    profile(bench, "profiled", "1,000,000 new rows")
    bench.produce("profiled", rng.sample(range(1_000_000), 10_000), "u")
    profile(bench, "profiled", "10,000 random updates")

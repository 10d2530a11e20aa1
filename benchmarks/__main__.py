"""`make bench`, or some of it: `make bench ARGS="rules peers"`."""

import pathlib
import sys
import tempfile

from benchmarks import (
    always_on,
    batches,
    cluster,
    disk_use,
    durability,
    flat_cost,
    formats,
    gold,
    many_tables,
    peers,
    serving,
    shapes,
    zorder,
)
from benchmarks.workload import Bench

SCENARIOS = [
    *(peers.peers, shapes.shapes, formats.formats, batches.hot_keys, batches.rules, batches.scale, batches.stages),
    *(
        batches.verifying,
        many_tables.first_sync,
        many_tables.many_tables,
        always_on.two_hundred_tables,
        always_on.fifty_thousand,
        flat_cost.large_tables,
        flat_cost.many_files,
        cluster.on_a_cluster,
    ),
    *(always_on.steady_stream, always_on.full_log_stream, always_on.steady_sensor, always_on.full_log_sensor),
    *(disk_use.first_minute, disk_use.a_week, disk_use.a_week_without_vectors, disk_use.thirty_days),
    *(durability.durability, always_on.endurance, serving.serving, gold.gold, zorder.zorder),
]


def main(names):
    scenarios = {scenario.__name__: scenario for scenario in SCENARIOS}
    if unknown := set(names) - scenarios.keys():
        sys.exit(f"No benchmark {', '.join(unknown)}; choose from {', '.join(scenarios)}")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(pathlib.Path(folder))
        try:
            for name in names or scenarios:
                scenarios[name](bench)
        finally:
            bench.run("down")


main(sys.argv[1:])

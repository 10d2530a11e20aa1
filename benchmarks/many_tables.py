"""What many tables cost: their first sync, and 50 of them while nothing happens."""

import json
import shutil
import subprocess
import sys
import time

import dagster as dg

from lakehouse_orchestration import build_definitions
from lakehouse_orchestration.spark.connect_server import engine_server

_LOAD = "from lakehouse_orchestration.definitions import defs; defs().get_repository_def().load_all_definitions()"


def many_tables(bench):
    print("50 declared tables, all up to date")
    bench.forget_tables()
    bench.declare("idle_0")
    bench.produce("idle_0", range(100), "c")
    bench.sync("idle_0")
    # Copies of one table, which are the same to the sensors as tables that were each synced.
    declared = json.loads((bench.root / "tables" / "idle_0.yaml").read_text())
    for number in range(1, 50):
        (bench.root / "tables" / f"idle_{number}.yaml").write_text(json.dumps(declared))
        for folder in list(bench.project.storage.glob("**/idle_0")):
            shutil.copytree(folder, folder.with_name(f"idle_{number}"))
    engine_server(bench.project).stop()
    loads, rounds = [], []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", _LOAD], cwd=bench.root, check=True)
        loads.append(time.perf_counter() - start)
    repository = build_definitions(bench.root).get_repository_def()
    sensors = [repository.get_sensor_def(f"idle_{number}_sensor") for number in range(50)]
    with dg.DagsterInstance.ephemeral() as instance:
        for _ in range(4):
            start = time.perf_counter()
            ticks = [
                each.evaluate_tick(dg.build_sensor_context(instance, repository_def=repository)) for each in sensors
            ]
            rounds.append(time.perf_counter() - start)
            assert {tick.skip_message for tick in ticks} == {"Up to date."}
    assert not engine_server(bench.project).running()
    print(f"  definitions load in {sorted(loads)[1]:.1f} s, Python's start included")
    print(f"  a round of their sensors takes {sorted(rounds[1:])[1]:.2f} s, and starts no JVM")
    bench.forget_tables()


def first_sync(bench):
    print("A first sync of 22 tables with 50,000 rows in all")
    bench.forget_tables()
    sizes = {f"small_{number}": len(range(number, 50_000, 22)) for number in range(22)}
    for name, count in sizes.items():
        bench.declare(name)
        bench.produce(name, range(count), "c")
    print(f"  {bench.run('sync'):.1f} s")
    assert {name: bench.count(name) for name in sizes} == sizes

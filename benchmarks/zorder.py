"""A selective query, before and after `lakehouse maintain`."""

import contextlib
import json
import statistics
import time

from lakehouse_orchestration.spark.session import Engine


def _measure(bench, spark, title):
    table, seconds = spark.read.format("delta").load(str(bench.silver("sorted"))), []
    for customer in range(1000, 1007):
        start = time.perf_counter()
        table.where(f"customer_id = {customer}").selectExpr("sum(amount)").collect()
        seconds.append(time.perf_counter() - start)
    read = len(table.where("customer_id = 1000").inputFiles())
    print(f"  {title}: reads {read} of {len(table.inputFiles())} files in {statistics.median(seconds):.2f} s")
    return table.where("customer_id = 1000").selectExpr("count(*)", "sum(amount)").collect()


def zorder(bench):
    print("One customer's orders among 2,000,000, with zorder_by: [customer_id]")
    bench.declare("sorted")
    columns = {"customer_id": "pmod(xxhash64(id), 9973)", "amount": "id % 1000", "status": "'paid'", "revision": "id"}
    bench.fill_silver("sorted", 2_000_000, columns, rows_a_file=20_000)
    file = bench.root / "tables" / "sorted.yaml"
    size = sum(path.stat().st_size for path in bench.silver("sorted").glob("*.parquet")) // 100
    layout = {"zorder_by": ["customer_id"], "file_size": size}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"layout": layout}))
    with contextlib.closing(Engine(bench.project)) as engine:
        before = _measure(bench, engine.spark, "before")
        print(f"  maintain takes {bench.run('maintain', 'silver.sorted'):.0f} s")
        assert _measure(bench, engine.spark, "after") == before

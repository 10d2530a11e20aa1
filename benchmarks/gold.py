"""The shop's order models over a year of 10,000,000 orders: one day's change, and a dashboard's queries."""

import contextlib
import datetime
import json
import pathlib
import shutil
import statistics
import time
import urllib.request
from decimal import Decimal

from lakehouse_orchestration.demo.wire import change
from lakehouse_orchestration.operations.querying import query
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.log_files import LogFiles

ORDERS, CUSTOMERS, YEAR_SECONDS = 10_000_000, 10_000, 365 * 86400
START = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
MODELS = ("daily_revenue", "orders_enriched", "customer_profiles")
DASHBOARD = {
    "revenue by month": "SELECT trunc(order_day, 'month'), sum(revenue) FROM gold.daily_revenue GROUP BY 1",
    "the last 30 days": "SELECT * FROM gold.daily_revenue WHERE order_day > DATE '2025-12-01' ORDER BY order_day",
    "top customers": "SELECT * FROM gold.customer_profiles ORDER BY lifetime_spend DESC LIMIT 20",
    "a month by country": "SELECT customer_country, sum(amount) FROM gold.orders_enriched "
    "WHERE order_day BETWEEN DATE '2025-11-01' AND DATE '2025-11-30' GROUP BY 1",
    "a week's top products": "SELECT sku, sum(quantity) FROM gold.orders_enriched "
    "WHERE order_day > DATE '2025-12-24' GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
    "the year by tier, from every order": "SELECT customer_tier, sum(amount) FROM gold.orders_enriched GROUP BY 1",
}


def _stages(engine):
    """Spark's, from its UI."""
    ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    application = json.load(ask(f"{engine.ui}/api/v1/applications"))[0]["id"]
    return json.load(ask(f"{engine.ui}/api/v1/applications/{application}/stages"))


def _send(bench, table, rows, at):
    changes = (change(table, "u", {"id": row["id"]}, row, 8, at) for row in rows)
    bench.send(f"shop.public.{table}", ((each.key, each.value) for each in changes))


def _set_up(bench):
    shop = pathlib.Path(__file__).parents[1]
    bench.forget_tables()
    for name in ("customers", "orders", "inventory"):
        shutil.copy(shop / "tables" / f"{name}.yaml", bench.root / "tables")
    wanted = {"dbt_project.yml", "stg_orders.sql", "stg_customers.sql", "stg_customer_history.sql"}
    wanted |= {f"{model}.sql" for model in MODELS}
    shutil.copytree(shop / "dbt_project", bench.root / "dbt_project")
    for path in (bench.root / "dbt_project").rglob("*.*"):
        if path.name not in wanted:
            path.unlink()
    people = (
        {"id": n, "email": "a@b", "country": f"C{n % 6}", "tier": ("silver", "gold")[n % 2]} for n in range(CUSTOMERS)
    )
    _send(bench, "customers", people, START)
    bench.run("sync", "customers", "orders", "--no-gold")
    placed = f"timestamp_seconds({int(START.timestamp())} + id * {YEAR_SECONDS} DIV {ORDERS})"
    columns = {"customer_id": f"pmod(xxhash64(id), {CUSTOMERS})", "sku": "concat('SKU-', id % 30)", "quantity": "1"}
    bench.fill_silver("orders", ORDERS, columns | {"amount": "id % 100", "status": "'paid'", "placed_at": placed})


def _build(bench, engine, model):
    newest = max(stage["stageId"] for stage in _stages(engine))
    seconds = bench.run("dbt", "run", "--select", model)
    read = sum(stage["inputRecords"] for stage in _stages(engine) if stage["stageId"] > newest)
    log = LogFiles(bench.project.storage / "gold" / model)
    folders = {path.rpartition("/")[0] or "no partition" for path in log.files_named_by(log.commits[-1])}
    print(f"    {model:18} reads {read:10,} rows, rewrites {', '.join(sorted(folders))}; {seconds:.0f} s")


def gold(bench):
    print("Gold over a year of 10,000,000 orders")
    _set_up(bench)
    print(f"  the first build takes {bench.run('sync', 'orders'):.0f} s")
    first = ORDERS // 2
    at = START + datetime.timedelta(seconds=first * YEAR_SECONDS // ORDERS)
    order = {"customer_id": 1, "sku": "SKU-1", "quantity": 1, "amount": Decimal(5), "status": "paid", "placed_at": at}
    _send(bench, "orders", (order | {"id": first + n} for n in range(100)), at)
    bench.sync("orders")
    with contextlib.closing(Engine(bench.project)) as engine:
        print(f"  after 100 orders of {at:%Y-%m-%d} have changed (a day has {ORDERS // 365:,}):")
        for model in MODELS:
            _build(bench, engine, model)
        print("  queries in an open session, the median of three:")
        for title, text in DASHBOARD.items():
            query(engine, text)
            seconds = []
            for _ in range(3):
                start = time.perf_counter()
                assert engine.spark.sql(text).collect()
                seconds.append(time.perf_counter() - start)
            print(f"    {title:36} {statistics.median(seconds):.2f} s")
        file = bench.root / "tables" / "orders.yaml"
        file.write_text(file.read_text().replace("zorder_by: [placed_at]", "zorder_by: [customer_id], file_size: 2MB"))
        # `lakehouse dbt` has not recorded what the models read, so the changes above would count again.
        bench.run("sync", "orders")
        bench.run("maintain", "silver.orders")
        _send(bench, "orders", (order | {"id": first + n, "amount": Decimal(6)} for n in range(100)), at)
        bench.sync("orders")
        print("  with the orders in ZORDER by customer, after 100 orders of one customer have changed:")
        _build(bench, engine, "customer_profiles")
    shutil.rmtree(bench.root / "dbt_project")
    bench.forget_tables()

"""The shop's own models, after random changes, against their full refresh."""

import datetime
import random
import shutil

import dagster as dg
import pytest
from ruamel.yaml import YAML

from lakehouse_orchestration import build_definitions
from lakehouse_orchestration.gold.models import Gold
from lakehouse_orchestration.orchestration.runs import instance_of
from lakehouse_orchestration.upkeep.rewinding import rewind

from folders import ROOT
from lake import Record

pytestmark = pytest.mark.xdist_group("catalog")

SHOP = ROOT
KEYS = {"customers": "id", "inventory": "sku", "orders": "id", "payments": "id", "clicks": "event_id"}
START = datetime.datetime(2026, 3, 1, tzinfo=datetime.UTC)


def moment(rng, days=6):
    """Few enough for ties, and some close enough for one session."""
    return (START + datetime.timedelta(days=rng.randrange(days), minutes=rng.choice((0, 5, 20, 1430)))).isoformat()


def random_row(rng, table):
    """Keys repeat, so most rows move to another day, customer or product."""
    customer, sku, number = rng.choice((1, 2, 3, 4, 5, None)), rng.choice("abcd"), rng.randrange(25)
    at = moment(rng) if rng.random() < 0.9 else None
    row = {
        "customers": {"id": rng.randint(1, 5), "email": "a@b", "country": rng.choice(("FR", "JP")), "at": moment(rng)},
        "inventory": {"sku": sku, "on_hand": number, "reorder_level": 9, "unit_price": 2},
        "orders": {"id": number, "customer_id": customer, "sku": sku, "quantity": 1, "placed_at": at}
        | {"amount": rng.randrange(99), "status": rng.choice(("placed", "paid"))},
        "payments": {"id": number, "customer_id": customer, "card": sku, "paid_at": at}
        | {"amount": rng.randrange(99), "country": rng.choice(("FR", "JP")), "device": rng.choice("xy")},
        "clicks": {"event_id": f"c{number}", "customer_id": customer, "device": rng.choice("xy"), "clicked_at": at},
    }[table]
    return row | {"gone": rng.random() < 0.2}


def declare_shop(lake):
    for name, key in KEYS.items():
        columns = YAML(typ="safe").load(SHOP / "tables" / f"{name}.yaml")["columns"]
        # A customer's changes come in any order of time, so they cut into the history's past.
        history = {"history": True, "order_by": ["at"]} if name == "customers" else {}
        lake.declare(name, columns | ({"at": "timestamp"} if history else {}), key=[key], delete_when="gone", **history)
        lake.sync(name)
    shutil.copytree(SHOP / "dbt_project", lake.root / "dbt_project", ignore=shutil.ignore_patterns("marts.yml"))


def differences(lake, models):
    compiled = Gold(lake.project).folder / "runs" / "by_hand" / "compiled" / "shop" / "models" / "marts"
    found = {}
    for name in models:
        whole = lake.engine.spark.sql((compiled / f"{name}.sql").read_text())
        stored = lake.engine.spark.table(f"gold.{name}").select(whole.columns)
        found[name] = [sorted(map(str, rows.collect())) for rows in (stored, whole)]
    return {name: rows for name, rows in found.items() if rows[0] != rows[1]}


@pytest.mark.slow
def test_every_incremental_model_equals_its_full_refresh_after_each_step(lake):
    rng = random.Random(7)
    declare_shop(lake)
    models = [model.name for model in Gold(lake.project).models if model.increment]
    assert len(models) == 7
    lake.build_gold()
    lake.run("dbt", "compile", "--quiet")
    assert differences(lake, models) == {}

    for size in (30, 4, 6):
        before = lake.delta("orders").version()
        for name in KEYS:
            lake.sync(name, [random_row(rng, name) for _ in range(size)])
        lake.build_gold()
        assert differences(lake, models) == {}
    assert all(lake.delta(name, "gold").to_pyarrow_table().num_rows for name in models)

    rewind(lake.engine, lake.project.table("orders"), str(before))
    lake.build_gold()
    assert differences(lake, models) == {}
    for name in models:
        # None was built whole after the first time, when silver was empty.
        assert sum("CREATE" in commit["operation"] for commit in lake.delta(name, "gold").history()) == 1, name
    lake.run("dbt", "test", "--select", "test_type:unit", "--quiet")


@pytest.mark.slow
def test_only_changed_days_are_rewritten_and_a_range_of_days_can_be_launched(lake):
    lake.configure(first_day="2026-03-01", upkeep={"retention": "0s"})
    lake.declare("t", {"id": "int", "n": "int", "at": "timestamp"}, key=["id"], rules=[{"name": "big", "sql": "n > 5"}])
    model = "select to_date(at) as day, sum(n) as n, max(at) as at from {{ source('silver', 't') }} group by 1"
    lake.write_models({"daily": "{{ incremental_by_day('day', t='to_date(at)') }}" + model})

    def on(day, key, n):
        at = START + datetime.timedelta(days=day - 1)
        return Record({"id": key, "n": n, "at": at.isoformat()}, timestamp=int(at.timestamp() * 1000))

    def files():
        return {uri.split("day=")[1][8:10]: uri for uri in lake.delta("daily", "gold").file_uris()}

    lake.produce("t", [on(1, 1, 10), on(2, 2, 1), on(3, 3, 30), on(5, 4, 50)])
    lake.run("sync")
    first = files()
    lake.sync("t", [on(4, 3, 40)])
    assert "gold.daily still needs the changes after version" in lake.run("maintain", "silver.t").stdout

    lake.redeclare("t", rules=[])
    definitions = build_definitions(lake.root)
    days = {"dagster/asset_partition_range_start": "2026-03-02", "dagster/asset_partition_range_end": "2026-03-03"}
    with instance_of(lake.project) as instance:
        for key in (["days", "t"], ["gold", "daily"]):
            job = definitions.resolve_implicit_job_def_def_for_assets([dg.AssetKey(key)])
            assert job.execute_in_process(instance=instance, asset_selection=[dg.AssetKey(key)], tags=days).success
            assert instance.get_materialized_partitions(dg.AssetKey(key)) >= {"2026-03-01", "2026-03-02", "2026-03-05"}
    assert [(day.day, n) for day, n in lake.rows("daily", "day", "n", layer="gold")] == [
        (1, 10),
        (2, 1),
        (4, 40),
        (5, 50),
    ]
    assert [day for day, uri in sorted(files().items()) if uri == first.get(day)] == ["01", "05"]

    labels = lake.root / "labels.csv"
    labels.write_text("n,seen\n10,2026-04-01\n")
    options = ["--features", "gold.daily", "--key", "n", "--label-time", "seen", "--feature-time", "at"]
    lake.run("training-set", "build", "s", "--labels", labels, *options)

    # The changes are removed from outside, so only a whole build can be right.
    lake.sync("t", [on(1, 1, 11)])
    shutil.rmtree(lake.project.storage / "silver" / "t" / "_change_data")
    assert "the changes can no longer be read" in lake.run("sync").stderr
    assert lake.rows("daily", "n", layer="gold") == [1, 11, 40, 50]
    # A whole build gives the table a new id, and must not loosen the pin.
    assert "the training set s still needs" in lake.run("maintain", "gold.daily").stdout

"""Each released format has a lake in stored_lakes/, which every later release must open and carry on from.

Those files never change. For a new format, `WRITE_STORED_LAKE=1 pytest tests/storage/test_stored_format.py` adds one.
"""

import json
import os
import tarfile

import pytest

from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.storage.delta_log import FORMAT_PROPERTY, FORMAT_VERSION, DeltaLog
from lakehouse_orchestration.storage.files import remove_tree

from debezium_records import postgres
from folders import TESTS
from lake import Record

pytestmark = pytest.mark.xdist_group("catalog")

LAKES = TESTS / "stored_lakes"
ORDERS = """\
source: {topic: stored.orders, format: debezium}
key: [id]
subject: buyer
history: true
columns: {id: int, buyer: string, amount: int}
rules: [{name: positive, sql: amount > 0}]
"""
CLICKS = """\
source: {files: landing}
columns: {at: timestamp}
windows: {hourly: {time: at, tumbling: 1h, aggregates: {n: count(*)}}}
"""
MODEL = """{{ incremental_by_key('buyer', orders='buyer') }}
select buyer, sum(amount) as spent from {{ source('silver', 'orders') }} group by 1"""


def order(op, id, buyer, amount, lsn):
    return postgres(op, {"id": id, "buyer": buyer, "amount": amount}, lsn)


def click(lake, *hours):
    rows = [{"at": f"2026-03-01T{hour}:10:00Z"} for hour in hours]
    (lake.root / "landing" / f"{hours[0]}.json").write_text(json.dumps(rows))


@pytest.fixture
def lake(lake, monkeypatch):
    monkeypatch.setattr(lake, "topic", lambda name: f"stored.{name}")
    lake.create_topic("orders")
    yield lake
    lake.admin.delete_topics(["stored.orders"])["stored.orders"].result()


def write(lake, archive):
    for name, text in {"tables/orders.yaml": ORDERS, "tables/clicks.yaml": CLICKS, "landing/.keep": ""}.items():
        (lake.root / name).parent.mkdir(exist_ok=True)
        (lake.root / name).write_text(text)
    lake.write_models({"spending": MODEL})
    click(lake, 10, 11)
    lake.sync("orders", [order("c", 1, "ann", 5, 10), order("c", 2, "bob", 7, 20), order("c", 9, "erased", 1, 25)])
    lake.run("erase", "--subject", "erased", "--yes")
    changes = [order("u", 1, "ann", 6, 30), order("d", 2, "bob", 7, 40), order("c", 3, "cy", -1, 50)]
    lake.produce("orders", [*changes, Record(b"broken"), order("c", 4, "skipped", 1, 60)])
    lake.land("orders")
    lake.run("skip", "orders", "--offsets", "7")
    lake.sync("clicks")
    lake.run("sync", "orders")
    lake.build_gold()
    lake.query("SELECT count(*) FROM audit.events")
    remove_tree(lake.project.state / "locks")
    # A table's first commit mentions where it was made.
    for commit in lake.project.storage.rglob(f"{0:020}.json"):
        commit.write_text(commit.read_text().replace(str(lake.root), "/project"))
    LAKES.mkdir(exist_ok=True)
    with tarfile.open(archive, "w:xz") as stored:
        for name in ("tables", "dbt_project", "landing", "lake"):
            stored.add(lake.root / name, name, filter=lambda member: member.replace(uname="", gname="", deep=False))


@pytest.mark.skipif("WRITE_STORED_LAKE" not in os.environ, reason="only for a new format")
def test_write_the_lake_of_this_format(lake, monkeypatch):
    monkeypatch.setattr("lakehouse_orchestration.ingest.land_files.MAX_IN_NOTE", 0)
    archive = LAKES / f"format-{FORMAT_VERSION}.tar.xz"
    assert not archive.exists()
    monkeypatch.setattr("socket.gethostname", lambda: "example")
    monkeypatch.setenv("LAKEHOUSE_USER", "test")
    write(lake, archive)


@pytest.mark.parametrize("version", [1, pytest.param(FORMAT_VERSION, marks=pytest.mark.slow)])
def test_a_stored_lake_opens_whole_and_carries_on(lake, version):
    with tarfile.open(LAKES / f"format-{version}.tar.xz") as stored:
        stored.extractall(lake.root, filter="data")
    assert lake.rows("orders", "id", "amount") == [(1, 6)]
    stamps = {
        name: DeltaLog(path).properties.get(FORMAT_PROPERTY) for name, path in catalog.all_tables(lake.project).items()
    }
    assert {"gold.spending", "gold.hourly", "audit.events"} < stamps.keys()
    assert stamps.pop("bronze.clicks") == str(version) and set(stamps.values()) == {"1"}

    # The topic is another one of the same name. Its first record is a redelivery from before a delete.
    assert "was deleted and created again" in lake.run("accept", "orders").stdout
    lake.sync("orders", [order("c", 2, "bob", 7, 20), order("c", 5, "ann", 4, 70), order("u", 9, "erased", 2, 80)])
    click(lake, 13)
    assert lake.sync("clicks").written.inserted == 1
    lake.build_gold()
    assert lake.rows("orders_history", "id", "amount", "_is_current") == [
        (1, 5, False),
        (1, 6, True),
        (2, 7, False),
        (5, 4, True),
    ]
    assert lake.rows("spending", "buyer", "spent", layer="gold") == [("ann", 10)]
    assert lake.rows("hourly", "n", layer="gold") == [1, 1]
    books = lake.assert_sound("orders")
    assert (books["erased"], books["skipped"], books["quarantined"]) == (2, 1, 2)

    lake.engine.spark.sql(f"ALTER TABLE {lake.sql_name('orders')} SET TBLPROPERTIES ('{FORMAT_PROPERTY}' = '999')")
    for command in (["sync", "orders", "--no-gold"], ["sql", "SELECT * FROM silver.orders"], ["repair", "orders"]):
        assert "from a newer release" in lake.run(*command, expect=1).stderr

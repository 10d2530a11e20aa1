"""Every command of the manual, as it is written there, from an installed wheel."""

import datetime
import re
from decimal import Decimal

import pyarrow
import pytest
from confluent_kafka import Producer
from deltalake import DeltaTable
from playwright.sync_api import expect

from lakehouse_orchestration.orchestration.ui_server import ask
from lakehouse_orchestration.spark.servers import free_port, listens

from browser import browser_at
from databases import Postgres
from debezium_records import postgres
from lake import as_bytes, wait_for
from pages import ON_THE_TUTORIALS_LAKE, Reader

pytestmark = pytest.mark.services

# What each page's commands must print, worked out from the rows that the tutorial inserts.
PRINTS = {
    "tutorial": [
        r"orders +2 +0 +0 +0 +equal",
        r"1 held: rule amount_not_negative\n.*amount\W+-5\.00",
        r"03-01 +55\.50\n.*03-02 +12\.00",
    ],
    "files": [r"silver\.countries: 2 inserted"],
    "quality": ["index.html", r"orders +4 +3( +0){5} +1 +0 +0 +ok"],
    "changing-tables": [r"silver\.customers: ", r"silver\.orders: "],
    "gold": ["PASS=1"],
    "serving": [r"(?m)^20\.00 ", r'"amount_24h": ?"20\.00"', r"card-1 .* 20\.00"],
    "publishing": ["upsert-kafka"],
    "recovery": [r"67\.50", "skipped offsets 4 to 7"],
    "upkeep": [r"silver\.orders"],
    "access": [r"rewind +\S*orders"],
    "erasure": ["0 rows name the subject; 0 files have such a text"],
    "operations": [r'lakehouse_rows\{.*"silver",table="orders"\} 2'],
    "mirrors": [r"customers .* equal", "The mirror shop is removed"],
    "deployment": [],
}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with Postgres() as server:
        reader, today = Reader(tmp_path_factory.mktemp("manual")), datetime.datetime.now(datetime.UTC).date()
        reader.variables |= {
            "SHOP_URL": f"postgresql://postgres@127.0.0.1:{server.port}/shop",
            "FIRST_DAY": str(today - datetime.timedelta(days=1)),
            "LAST_DAY": str(today),
            "FEATURES_TOKEN": "sixteen-characters",
            "SPARK_MASTER": "local[1]",
            # The four orders are offsets 0 to 3, and the recovery page updates each of them.
            "BAD_OFFSETS": "4-7",
        }
        try:
            yield reader
        finally:
            reader.run("lakehouse down")


def rows(reader, table, *columns):
    found = pyarrow.table(DeltaTable(reader.folder / "lake" / table).scan(list(columns)))
    return sorted(tuple(row.values()) for row in found.to_pylist())


@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", ON_THE_TUTORIALS_LAKE)
def test_a_page_on_the_tutorials_lake(reader, page):
    def before_block(script):
        if "UPDATE orders SET amount = 0" in script:
            reader.variables["GOOD_VERSION"] = str(DeltaTable(reader.folder / "lake/silver/orders").version())

    reader.variables["PORT"] = str(port := free_port())
    with reader.following(page, before_block) as printed:
        assert [each for each in PRINTS[page] if not re.search(each, printed)] == [], printed
        if page == "deployment":
            wait_for(lambda: listens(port))
    if page == "recovery":
        assert rows(reader, "gold/customer_totals", "customer_id", "spent") == [(1, 32), (2, Decimal("35.50"))]
    if page == "erasure":
        assert [rows(reader, f"silver/{name}", "id") for name in ("customers", "payments")] == [[(1,)], [(1,)]]


def test_the_page_on_topics(servers, tmp_path):
    reader, broker = Reader(tmp_path), servers[0]["kafka"]["bootstrap_servers"]
    reader.variables["KAFKA_BOOTSTRAP_SERVERS"], producer = broker, Producer({"bootstrap.servers": broker})
    # 1234 as the bytes of a Debezium decimal.
    record = postgres("c", {"id": 1, "amount": "BNI=", "placed_at": 1767225600000000}, 10)
    producer.produce("shop.public.orders", as_bytes(record.value), as_bytes(record.key))
    assert producer.flush(60) == 0
    with reader.following("first-topic") as printed:
        assert "CHECK amount" in printed
    assert rows(reader, "silver/orders", "amount", "placed_at") == [
        (Decimal("12.34"), datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC))
    ]


def test_the_page_on_dagster_and_a_table_materialized_in_the_browser(tmp_path):
    reader = Reader(tmp_path)
    reader.variables["PORT"] = str(port := free_port())
    reader.run("pip install .\ncd ..\ncreate-dagster project team --no-uv-sync\ncd team\npip install -e .")
    lakehouse = reader.folder / "lakehouses" / "shop"
    with reader.following("dagster"), browser_at(address := f"http://127.0.0.1:{port}") as page:
        (lakehouse / "landing").mkdir()
        (lakehouse / "landing" / "1.csv").write_text("code,name\nDE,Germany\n")
        page.goto(f"{address}/locations/team/jobs/shop_sync_countries")
        page.get_by_role("button", name="Materialize all").click()

        def has_succeeded():
            # The page's requests pass through Playwright, which runs only during its own calls.
            page.wait_for_timeout(500)
            runs = ask(port, "{runsOrError {... on Runs {results {status tags {key}}}}}")["runsOrError"]["results"]
            return any(run["status"] == "SUCCESS" and {"key": "dagster/from_ui"} in run["tags"] for run in runs)

        wait_for(has_succeeded, 60)
        page.goto(f"{address}/assets/shop/silver/countries")
        expect(page.get_by_text("Row count").first).to_be_visible()
    assert pyarrow.table(DeltaTable(lakehouse / "lake/silver/countries").scan())["name"].to_pylist() == ["Germany"]

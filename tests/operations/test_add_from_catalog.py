"""`add` with a database's catalog, and with partitions that only the topics' names give away."""

from decimal import Decimal

import pytest

from databases import Postgres
from debezium_records import postgres


@pytest.mark.services
def test_types_keys_partitions_and_empty_tables_come_from_the_catalog(lake):
    prefix = lake.topic("shop")
    lake.create_topic("shop.public.pay_1")
    lake.produce("shop.public.pay_1", [postgres("c", {"id": 1, "Amount Due": "BNI="}, 10)])
    with Postgres() as server:
        server.run(
            "ALTER ROLE reader SUPERUSER",
            'CREATE TABLE pay (id int PRIMARY KEY, "Amount Due" numeric(8,2)) PARTITION BY RANGE (id)',
            "CREATE TABLE pay_1 PARTITION OF pay FOR VALUES FROM (0) TO (10)",
            "CREATE TABLE unused (a text, b date, PRIMARY KEY (b, a))",
        )
        assert "password" in lake.run("add", f"{prefix}.public.*", "--database", server.url("wrong"), expect=1).stderr
        assert "expected postgresql://" in lake.run("add", f"{prefix}.public.*", "--database", "shop", expect=2).stderr
        assert "no table" in lake.run("add", f"{prefix}.other.*", "--database", server.url(), expect=2).stderr
        lake.run("add", f"{prefix}.public.*", "--database", server.url())
    tables = lake.project.tables
    assert {name: table.key for name, table in tables.items()} == {"pay": ["id"], "unused": ["b", "a"]}
    assert tables["pay"].source.topic == [f"{prefix}.public.pay", f"{prefix}.public.pay_1"]
    lake.run("sync")
    assert lake.rows("pay", "id", "Amount_Due") == [(1, Decimal("12.34"))]


def test_topics_that_look_like_partitions_are_pointed_out(lake):
    for name, row in (("pay", {"id": 1}), ("pay_2026", {"id": 1}), ("pay_notes", {"id": 1, "text": "a"})):
        lake.create_topic(f"shop.public.{name}")
        lake.produce(f"shop.public.{name}", [postgres("r", row, 10)])
    (warning,) = lake.run("add", lake.topic("shop.*")).stderr.splitlines()
    assert (
        f"{lake.topic('shop.public.pay_2026')} may be partitions of the table {lake.topic('shop.public.pay')}."
        in warning
    )

"""A declaration changes, or records gain fields."""

import shutil
from decimal import Decimal

import pytest

from lakehouse_orchestration.config.errors import UsageError

from debezium_records import postgres


@pytest.mark.parametrize("features", [[], pytest.param(["type_widening", "column_mapping"], marks=pytest.mark.slow)])
def test_widening_a_rename_and_new_history_keep_the_rows(lake, features):
    columns = {"id": "int", "price": "decimal(6,2)", "nick": "string"}
    lake.declare("t", columns, key=["id"], source={"format": "debezium"}, delta_features=features)
    first = {"id": 1, "price": "BNI=", "nick": "a", "extra": 5}
    assert (
        "extra"
        in lake.sync("t", [postgres("c", first, 10), postgres("u", first | {"nick": "b"}, 20)])
        .checks["new_columns"]
        .message
    )
    files = lake.delta("t").file_uris()

    wider = {
        "id": "bigint",
        "price": "decimal(12,4)",
        "name": {"type": "string", "renamed_from": "nick"},
        "extra": "int",
    }
    lake.redeclare("t", columns=wider, history=True)
    assert "next run applies" in lake.run("check", "--live").stderr
    applied = lake.sync("t", [postgres("c", {"id": 2**40, "price": "BNI=", "name": "c", "extra": 6}, 30)])
    rows = lake.engine.spark.table(lake.sql_name("t")).orderBy("id").select(*wider).collect()
    assert list(map(tuple, rows)) == [(1, Decimal("12.34"), "b", None), (2**40, Decimal("12.34"), "c", 6)]
    assert lake.store("t")["history"].log.rows == 3
    assert "backfill t --full" in applied.checks["new_columns"].message
    assert (files[0] in lake.delta("t").file_uris()) == bool(features)
    lake.assert_sound("t")

    # Silver is lost, and the first scale must not be lost with it.
    shutil.rmtree(lake.store("t").paths["silver"])
    lake.sync("t")
    rows = lake.engine.spark.table(lake.sql_name("t")).orderBy("id").select("price", "extra").collect()
    assert list(map(tuple, rows)) == [(Decimal("12.34"), 5), (Decimal("12.34"), 6)]


def test_a_change_that_needs_a_rebuild_is_refused_with_the_command(lake):
    lake.declare("t", {"id": "int", "email": "string", "lines": "array<struct<sku:string>>"}, key=["id"])
    lake.sync("t", [{"id": 1, "email": "Ada@example.com", "lines": [{"sku": "a"}]}])
    lake.redeclare("t", columns={"id": "int", "email": "string", "lines": "array<struct<sku:int>>"})
    with pytest.raises(UsageError, match=r"lines\[\]\.sku changed from string to int.*lakehouse backfill t --full"):
        lake.sync("t")
    lake.run("check", "--live", expect=2)

    (lake.root / "masks.py").write_text(
        "def mask(rows):\n    return rows.withColumn('email', rows.email.substr(1, 1))\n"
    )
    transform = {"sql": {"domain": "split_part(email, '@', 2)"}, "python": "masks.py:mask"}
    lake.redeclare("t", columns={"id": "int", "email": "string", "domain": "string"}, transform=transform)
    lake.run("backfill", "t", "--full")
    lake.sync("t", [{"id": 2, "email": "Bo@example.org"}])
    assert lake.rows("t", "id", "email", "domain") == [(1, "A", "example.com"), (2, "B", "example.org")]


def test_new_columns_are_added_nested_ones_too_or_quarantined(lake):
    lake.declare("t", {"id": "int", "lines": "array<struct<sku:string>>"}, key=["id"], new_columns="add")
    lake.sync("t", [{"id": key, "lines": [{"sku": "old"}], "later": None} for key in (1, 2)])
    newer = {"lines": [{"note": "n", "sku": "new"}], "later": 5, "odd name": True}
    lake.sync("t", [{"id": key} | newer for key in (2, 3)])
    added = ([{"sku": "new", "note": "n"}], 5, True)
    assert lake.rows("t", "lines", "later", "odd_name") == [added, added, ([{"sku": "old", "note": None}], None, None)]
    lake.redeclare("t", new_columns="quarantine")
    lake.sync("t", [{"id": 4, "unknown": 1}])
    assert lake.reasons("t") == {4: "undeclared fields"}


def test_a_wrong_unit_is_named_and_a_rebuild_may_bring_a_type_that_needs_a_table_feature(lake):
    lake.declare("t", {"id": "int", "at": {"type": "timestamp", "unit": "millis"}}, key=["id"], history=True)
    lake.sync("t", [{"id": 1, "at": 1767225600000000}])
    assert lake.reasons("t") == {0: "at does not fit timestamp, counted in millis"}
    lake.redeclare("t", columns={"id": "int", "at": {"type": "timestamp_ntz", "unit": "micros"}})
    lake.sync("t")
    assert [str(at) for name in ("t", "t_history") for at in lake.rows(name, "at")] == ["2026-01-01 00:00:00"] * 2

"""A change in the records' own schema is followed, or holds the table. It is never a silent NULL."""

import json
from decimal import Decimal

import pytest

from debezium_records import postgres

DEBEZIUM = {"format": "debezium"}
COLUMNS = {"id": "int", "email": "string"}
FIRST = {"id": "int32", "email": "string"}


def money(precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": parameters}


def fields(kinds):
    return [{"field": name} | ({"type": kind} if isinstance(kind, str) else kind) for name, kind in kinds.items()]


def change(kinds, lsn, *values, op="u", **more):
    record = postgres(op, dict(zip(kinds, values, strict=True)), lsn, **more)
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields(kinds)}]}
    record.value = {"schema": schema, "payload": record.value}
    return record


def start(lake, **keys):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM, history=True, **keys)
    lake.sync("t", [change(FIRST, key, key, f"{key}@a") for key in (1, 2)])


def test_evolve_follows_in_order_with_the_data(lake, any_engine):
    start(lake, schema_changes="evolve")
    place = {"type": "struct", "fields": fields({"city": "string"})}
    second = FIRST | {"price": money(5, 2), "place": place}
    third = second | {
        "id": "int64",
        "price": money(9, 4),
        "place": place | {"fields": fields({"city": "string", "zip": "int32"})},
    }
    fourth = {name: kind for name, kind in third.items() if name != "email"}
    applied = lake.sync(
        "t",
        [
            change(second, 10, 2, "2@a", "BNI=", {"city": "Lyon"}),
            change(third, 11, 5_000_000_000, "big", "BNI=", {"city": "Metz", "zip": 57000}),
            change(fourth, 12, 1, None, None),
        ],
    )
    assert "id changed from int to bigint" in applied.schema_changes and applied.schema_changes[-1] == "email is gone"
    assert lake.sync("t", [change(FIRST, 1, 1, "1@a")]).schema_changes == []
    assert lake.rows("t", "id", "email", "price", "place") == [
        (1, None, None, None),
        (2, "2@a", Decimal("12.34"), {"city": "Lyon", "zip": None}),
        (5_000_000_000, "big", Decimal("0.1234"), {"city": "Metz", "zip": 57000}),
    ]
    assert (1, "1@a") in lake.rows("t_history", "id", "email") and lake.reasons("t") == {}
    entries = (json.loads(path.read_text()) for path in (lake.project.state / "audit").glob("*.json"))
    assert [each["target"] for each in entries if "email is gone" in str(each["detail"])] == ["t"]
    lake.assert_sound("t")
    before = lake.rows("t", "id", "price")
    lake.run("backfill", "t", "--full")
    assert lake.rows("t", "id", "price") == before


def test_a_column_that_becomes_nullable_is_followed(lake):
    lake.declare(
        "t",
        COLUMNS | {"email": {"type": "string", "nullable": False}},
        key=["id"],
        source=DEBEZIUM,
        schema_changes="evolve",
    )
    lake.sync("t", [change(FIRST, 1, 1, "a")])
    lake.sync("t", [change(FIRST | {"email": {"type": "string", "optional": True}}, 2, 1, None)])
    assert lake.rows("t", "id", "email") == [(1, None)]


@pytest.mark.parametrize("policy", [None, "evolve"])
def test_a_renamed_column_holds_the_table_until_the_file_says_so(lake, policy):
    start(lake, schema_changes=policy)
    blocked = lake.sync("t", [change({"id": "int32", "contact": "string"}, 10, 1, "new")]).blocked
    assert '`contact: {type: "string", renamed_from: email}`' in blocked.explanation
    assert lake.rows("t", "id", "email") == [(1, "1@a"), (2, "2@a")]
    assert "lakehouse accept t" in lake.run("status").stdout
    lake.redeclare("t", columns={"id": "int", "contact": {"type": "string", "renamed_from": "email"}})
    assert lake.sync("t").blocked is None
    assert lake.rows("t", "id", "contact") == [(1, "new"), (2, "2@a")]
    lake.assert_sound("t")


@pytest.mark.parametrize(
    ("policy", "kinds", "values", "said"),
    [
        (None, {"id": "int32"}, [3], "email would be NULL"),
        ("hold", FIRST | {"n": "int32"}, [3, "c", 1], "n int is new"),
        ("evolve", FIRST | {"id": "int16"}, [3, "c"], "id changed from int to smallint"),
    ],
)
def test_a_change_in_doubt_waits_for_accept(lake, policy, kinds, values, said):
    start(lake, schema_changes=policy)
    lake.produce("t", [change(kinds, 10, *values)])
    assert said in lake.run("sync", expect=1).stderr and lake.rows("t", "id") == [1, 2]
    lake.run("accept", "t")
    assert lake.sync("t", [change(kinds, 11, 4, *values[1:])]).blocked is None
    assert lake.rows("t", "id") == [1, 2, 3, 4] and ("n" in lake.store("t")["silver"].log.columns) == ("n" in kinds)


def test_a_lost_column_is_found_in_a_table_that_has_noted_no_schema(lake):
    lake.declare("t", COLUMNS | {"unsent": "int"}, key=["id"], source=DEBEZIUM)
    lake.sync("t", [postgres("c", {"id": 1, "email": "a"}, 1)])
    explanation = lake.sync("t", [change({"id": "int32"}, 2, 1)]).blocked.explanation
    assert "email is gone" in explanation and "unsent" not in explanation


def test_a_table_file_is_told_of_a_wider_source_and_is_not_ok_with_held_records(lake):
    start(lake)
    wider = FIRST | {"id": "int64", "extra": "string"}
    records = [change(wider, 10, 1, None, None, op="d"), change(wider, 10, 5_000_000_000, "1@a", "x", op="c")]
    assert "id is int, and its source bigint" in lake.sync("t", records).checks["source_schema"].message
    assert json.loads(lake.run("status", "--json").stdout)["tables"]["t"]["state"] == "held"
    for said in (lake.run("check", "--live", expect=2).stderr, lake.run("add", lake.topic("*")).stderr):
        assert "id is int, which cannot hold every bigint" in said and "lacks extra" in said


def test_a_rename_holds_the_table_though_the_sources_clock_has_stepped_back(lake):
    start(lake)
    applied = lake.sync("t", [change({"id": "int32", "mail": "string"}, 10, 1, "new@a", at=-60_000)])
    assert lake.rows("t", "email") == ["1@a", "2@a"]
    assert "If email was renamed" in applied.blocked.explanation

"""Real connectors' records, through a real broker, against the databases' own final tables."""

import datetime
import json
import random

import pytest

from captured_records import POSTGRES, POSTGRES_TYPES, captured, final_table

DEBEZIUM = {"format": "debezium"}


def stored(lake, name, columns):
    return [dict(zip(columns, row, strict=True)) for row in lake.rows(name, *columns)]


def in_two_batches(lake, name, records):
    lake.sync(name, records[: len(records) // 2])
    lake.sync(name, records[len(records) // 2 :])


def spelled(value):
    """As the databases' dumps write it."""
    match value:
        case bytes():
            return f"\\x{value.hex()}"
        case datetime.date():
            text = value.isoformat()
            return text.removesuffix("000") if "." in text else text
    return value


@pytest.mark.parametrize("setting", ["no-schema", "with-schema", "converter-defaults", "flattened"])
def test_the_postgres_capture_gives_its_final_tables(lake, any_engine, setting):
    expected = {name: final_table("postgres", name) for name in POSTGRES}
    if setting == "converter-defaults":
        # The converter sent the column's default in place of NULL.
        expected["t"][1]["status"] = "new"
    if setting == "flattened":
        # The transform drops truncates.
        expected["gone"].insert(0, {"id": 2, "name": "b", "n": 6})
    for name, columns in POSTGRES.items():
        lake.declare(
            name, columns, key=["id"], source={"format": "debezium-flat" if setting == "flattened" else "debezium"}
        )
        in_two_batches(lake, name, captured("postgres", setting, name))
        assert stored(lake, name, columns) == expected[name]
        assert lake.reasons(name) == {}


@pytest.mark.parametrize("setting", ["no-schema", "with-schema", "converter-defaults", "flattened"])
def test_every_postgres_type_arrives(lake, setting):
    hints = ("infinity",) if setting == "with-schema" else ("infinity", "unit", "bits")
    columns = {
        name: {"type": kind} | {key: told[key] for key in hints if key in told}
        for name, (kind, told) in POSTGRES_TYPES.items()
    }
    lake.declare(
        "ty", columns, key=["id"], source={"format": "debezium-flat" if setting == "flattened" else "debezium"}
    )
    lake.sync("ty", captured("postgres", setting, "ty"))
    assert lake.reasons("ty") == {}
    found = [{name: spelled(value) for name, value in row.items()} for row in stored(lake, "ty", columns)]
    first, edges, extremes = final_table("postgres", "ty")
    # The same values, in the types that Delta has. Debezium counts a month as 30.4375 days.
    assert found[0] == first | {"vd": "123.4567", "ttz": "10:34:56Z", "b1": True, "iv": "754:30:00"}
    assert found[2] == extremes | {"vd": str(10**40)}
    last = "9999-12-31T23:59:59.999999"
    clamped = {"dt": "9999-12-31", "ts3": last, "ts6": "0001-01-01T00:00:00", "tz": f"{last}+00:00"}
    # Debezium sends null for a numeric NaN.
    assert found[1] | {"f": str(found[1]["f"])} == edges | clamped | {"d": None, "vd": None, "f": "nan"}


def test_the_postgres_capture_in_shuffled_batches_with_repeats(lake, any_engine):
    records = captured("postgres", "no-schema", "t")
    # Without the incremental snapshot, the long text can reach id 40 only through its old key.
    records = [each for each in records if not each.value or each.value["source"]["snapshot"] != "incremental"]
    rng = random.Random(1)
    records += rng.sample(records, 8)
    rng.shuffle(records)
    lake.declare("t", POSTGRES["t"], key=["id"], source=DEBEZIUM, history=True)
    for start in range(0, len(records), 11):
        lake.sync("t", records[start : start + 11])
    assert lake.rows("t", "id", "v", "big") == [
        (row["id"], row["v"], row["big"]) for row in final_table("postgres", "t")
    ]
    lake.assert_sound("t")


def test_the_mariadb_capture_gives_its_final_tables_in_any_order(lake, any_engine):
    items = {"id": "int", "name": "string", "qty": "int", "note": {"type": "string", "default": "none"}}
    types = {
        "id": "int",
        "d": "decimal(12,2)",
        "dt0": "timestamp_ntz",
        "dt6": "timestamp_ntz",
        "ts": "timestamp",
        "da": "date",
    }
    types |= {
        "ti": "string",
        "flag": "smallint",
        "ubig": "decimal(20,0)",
        "en": "string",
        "j": "string",
        "bl": "binary",
    }
    for name, columns in (("items", items), ("ty", types)):
        records = captured("mariadb", "with-schema", name)
        random.Random(2).shuffle(records)
        lake.declare(name, columns, key=["id"], source=DEBEZIUM)
        in_two_batches(lake, name, records)
    assert stored(lake, "items", items) == final_table("mariadb", "items")
    found = [{name: spelled(value) for name, value in row.items()} for row in stored(lake, "ty", types)]
    # The connector itself wraps the largest unsigned bigint.
    expected = [row | ({"ubig": -1} if row["ubig"] == 2**64 - 1 else {}) for row in final_table("mariadb", "ty")]
    assert [row | {"j": row["j"] and json.loads(row["j"])} for row in found] == expected
    assert lake.assert_sound("items")["duplicate"] > 0


def test_a_delete_that_names_no_key_is_quarantined(lake, apache_data):
    lake.declare("products", {"id": "int", "name": "string"}, key=["id"], source=DEBEZIUM)
    lake.sync(
        "products",
        (apache_data / "apache-flink" / "debezium-postgres-data-replica-identity.txt").read_bytes().splitlines(),
    )
    assert list(lake.reasons("products").values()) == ["id is missing or null"]


@pytest.mark.parametrize("batches", [(1, 2), (2, 1)])
def test_hudis_ticks_in_either_order(lake, any_engine, apache_data, batches):
    lake.declare(
        "ticks",
        {"key": "string", "symbol": "string", "ts": "timestamp", "volume": "bigint"},
        key=["key"],
        order_by=["ts"],
    )
    for number in batches:
        lake.sync("ticks", (apache_data / "apache-hudi" / f"batch_{number}.json").read_bytes().splitlines())
    rows = lake.rows("ticks", "symbol", "ts", "volume")
    assert len(rows) == 197
    assert [(f"{ts:%H:%M}", volume) for symbol, ts, volume in rows if symbol == "GOOG"] == [
        ("09:59", 6330),
        ("10:59", 9021),
    ]

"""Other tools' change streams from their public files, Parquet files, and variant columns."""

import datetime
import json
import random
import re
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from lakehouse_orchestration.config.errors import NeedsDecision, UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.sources.parquet_rows import parquet_records

from change_formats import WRITERS, canal, maxwell
from debezium_records import postgres
from lake import Record

PRODUCT = {"id": "int", "name": "string", "description": "string", "weight": "decimal(5,3)"}
OID = "67ab25755c0d5ac87eb8c632"


def lines(folder, *names):
    texts = (re.sub(r"(?s)^\s*/\*.*?\*/", "", next(folder.glob(f"*/{name}.txt")).read_text()) for name in names)
    return [line.encode() for text in texts for line in text.splitlines() if line.strip()]


def keyed(found):
    return [Record(value, key) for key, value in zip(found[::2], found[1::2], strict=True)]


def load(lake, records, columns, **source):
    """In one batch, a record a batch, and with each record twice. All must give the same rows."""
    ways = {"whole": [records], "single": [[each] for each in records]}
    ways["twice"] = [[each for each in records for _ in range(2)]]
    for name, batches in ways.items():
        lake.declare(name, columns, key=["id"], source=source)
        for batch in batches:
            lake.sync(name, batch)
        assert lake.reasons(name) == {} and lake.rows(name, *columns) == lake.rows("whole", *columns)
        lake.assert_sound(name)
    return lake.rows("whole", *columns)


def products(folder):
    listed = json.loads((folder / "apache-flink" / "expected-products.json").read_text(), parse_float=Decimal)
    return {each["id"]: tuple(each.values()) for each in listed}


@pytest.mark.parametrize(
    "name",
    ["data-schema-include", "data-schema-exclude", "postgres-data-schema-include", "postgres-data-schema-exclude"],
)
def test_flinks_debezium_files(lake, apache_data, name):
    found = load(lake, lines(apache_data, f"debezium-{name}"), PRODUCT | {"weight": "double"}, format="debezium")
    assert [(*row[:3], round(Decimal(row[3]), 3)) for row in found] == list(products(apache_data).values())


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("canal-data", {"format": "canal"}),
        ("canal-data-filter-table", {"format": "canal", "table": "mydb.product"}),
        ("maxwell-data", {"format": "maxwell"}),
    ],
)
def test_flinks_canal_and_maxwell_files(lake, apache_data, name, source):
    # These go on where the Debezium files end: two rows are updated, and two deleted.
    expected = products(apache_data)
    expected[101] = (*expected[101][:3], Decimal("5.17"))
    del expected[102], expected[103]
    assert load(lake, lines(apache_data, name), PRODUCT, **source) == list(expected.values())


def test_paimons_dms_files(lake, apache_data):
    columns = {"id": "int", "weight": "decimal(5,3)", "age": "int", "address": "string"}
    found = load(lake, lines(apache_data, *(f"aws-dms-{n}" for n in (1, 2, 3, 4))), columns, format="dms")
    weights = {102: Decimal("8.1"), 103: None, 104: Decimal("0.75"), 105: Decimal("0.875"), 107: Decimal("5.3")}
    assert found == [(key, weight, None, "Beijing" if key == 105 else None) for key, weight in weights.items()]


def test_paimons_goldengate_files(lake, apache_data):
    records = lines(apache_data, "goldengate-delete", "goldengate-update", "goldengate-insert")
    found = load(lake, records, {"id": "int", "weight": "double"}, format="goldengate")
    assert found == [(101, 3.14), (102, 8.1)]


def test_paimons_mongodb_files(lake, apache_data):
    columns = {"id": {"type": "string", "from": "_id"}, "created_at": "bigint", "tags": "array<string>"}
    columns["updated_at"] = "timestamp"
    found = load(
        lake, keyed(lines(apache_data, "mongodb-insert", "mongodb-update")), columns, format="debezium-mongodb"
    )
    assert found == [(OID, 1736207571013, ["succeed"], datetime.datetime(2025, 2, 13, 14, 3, 17, 970000, datetime.UTC))]
    for delete in keyed(lines(apache_data, "mongodb-delete")):
        assert lake.sync("whole", [delete]).outcomes == {"delete": 1}
        assert lake.rows("whole", "id") == []


def test_paimons_file_of_mongodb_types(lake, apache_data):
    source = {"connector": "mongodb", "ts_ms": 1, "ord": 1}
    record = {"op": "c", "source": source, "after": lines(apache_data, "mongodb-types")[1].decode()}
    expected = {
        "id": ("string", "596e275826f08b2730779e1f"),
        "created_time": ("bigint", 1735934393769),
        "deleted_time": ("timestamp", datetime.datetime(2025, 1, 3, 19, 59, 53, 769000, datetime.UTC)),
        "double_ninf": ("double", float("-inf")),
        "decimal": ("decimal(3,2)", Decimal("3.14")),
        "array_mix": ("array<bigint>", [1, 2, 1735934393769]),
        "symbol": ("string", "symbol"),
        "undefined": ("string", None),
        "binary": ("binary", bytes.fromhex("b84dbfe2fe4c4953a225990ea3700f29")),
        "regex": ("string", '{"$regularExpression":{"options":"i","pattern":"^pass$"}}'),
        "context": ("struct<location:struct<lon:double>>", {"location": {"lon": 121.4737}}),
    }
    found = load(lake, [record], {name: kind for name, (kind, _) in expected.items()}, format="debezium-mongodb")
    assert found == [tuple(value for _, value in expected.values())]


@pytest.mark.parametrize("name", WRITERS)
def test_add_recognises_the_format(lake, name):
    lake.create_topic("t")
    changes = [("c", 1, 1), ("c", 2, 2), ("d", 1, 3)]
    lake.produce("t", [WRITERS[name](op, {"id": key, "v": "a"}, place) for op, key, place in changes])
    lake.run("add", lake.topic("t"))
    lake.sync("t")
    assert lake.project.table("t").source.format == name
    assert [(int(key), value) for key, value in lake.rows("t", "id", "v")] == [(2, "a")]


def test_add_drafts_each_table_of_a_canal_topic_with_its_types(lake, apache_data):
    lake.create_topic("t")
    lake.produce("t", lines(apache_data, "canal-data-filter-table"))
    lake.run("add", lake.topic("t"))
    assert {"orders", "product"} <= lake.project.tables.keys()
    lake.sync("orders")
    expected = [(10001, 16, 3), (10003, 19, 2), (10004, 21, 1)]
    assert [
        (key, day.day, n) for key, day, n in lake.rows("orders", "order_number", "order_date", "quantity")
    ] == expected


def test_a_first_batch_of_another_format_fails_and_a_later_record_is_held(lake):
    lake.declare("t", {"id": "int"}, key=["id"], source={"format": "debezium"})
    with pytest.raises(UsageError, match="Set 'format: maxwell'"):
        lake.sync("t", [maxwell("c", {"id": key}, key) for key in (1, 2)])
    lake.redeclare("t", source=lake.declared["t"]["source"] | {"format": "maxwell"})
    lake.sync("t")
    lake.sync("t", [postgres("c", {"id": 3}, 3)])
    assert lake.rows("t", "id") == [1, 2]
    assert lake.reasons("t") == {2: "the record looks like format: debezium; check source.format"}


def test_a_canal_message_with_one_bad_row_balances_and_is_replayed(lake, any_engine):
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], source={"format": "canal"}, history=True)
    rows = [{"id": "1", "n": "1"}, {"id": "2", "n": "5000000000"}, {"id": "3", "n": "3"}]
    lake.sync("t", [canal("c", {}, 1).value | {"data": rows}, canal("u", {"id": 3, "n": 4}, 2)])
    assert lake.rows("t", "id", "n") == [(1, 1), (3, 4)]
    assert lake.assert_sound("t") == {"applied": 1, "quarantined": 1}
    lake.redeclare("t", columns={"id": "int", "n": "bigint"})
    lake.run("quarantine", "replay", "t")
    assert lake.rows("t", "id", "n") == [(1, 1), (2, 5_000_000_000), (3, 4)]
    assert lake.assert_sound("t") == {"applied": 2}


def test_the_parquet_files_of_dms(lake):
    def write(name, **columns):
        pyarrow.parquet.write_table(pyarrow.table(columns), lake.root / f"{name}.parquet")

    at, price = datetime.datetime(2026, 1, 1, 0, 0, 0, 123), Decimal("12345678901234567890.12")
    write("LOAD00000001", id=[1, 2, 3], at=[at] * 3, price=[price] * 3, raw=[b"\xff"] * 3, ratio=[0.1] * 3)
    write("20260101-000000001", Op=["U", "D"], id=[1, 2], price=[-price, None], ratio=[float("inf"), None])
    columns = {"id": "int", "at": "timestamp_ntz", "price": "decimal(22,2)", "raw": "binary", "ratio": "double"}
    lake.declare("t", columns, key=["id"], source={"files": "*.parquet", "format": "dms"})
    lake.sync("t")
    assert lake.rows("t", *columns) == [(1, None, -price, None, float("inf")), (3, at, price, b"\xff", 0.1)]
    lake.assert_sound("t")


def test_a_damaged_parquet_file_is_refused_or_read_exactly(tmp_path):
    rng, path, refused = random.Random(1), tmp_path / "a.parquet", 0
    rows = [{"id": number, "text": f"é{number}"} for number in range(50)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, write_page_checksum=True)
    sound = path.read_bytes()
    table = Table.model_validate({"name": "t", "source": {"files": path.name}, "columns": {"id": "int"}})
    for _ in range(400):
        at = rng.randrange(len(sound))
        path.write_bytes(sound[:at] + rng.randbytes(1) + sound[at + rng.choice([1, 1, 1, 2, 5000]) :])
        try:
            found = [list(json.loads(record).values()) for _, record in parquet_records(path, table, None)]
        except NeedsDecision:
            refused += 1
        else:
            assert found == [list(row.values()) for row in rows]
    assert 100 < refused < 400


def test_a_variant_column_holds_documents_of_any_shape(lake, any_engine):
    documents = [{"a": [1, 2.50, {"b": None}], "é": "x" * 70}, [True], "text", 2**70, None]
    lake.declare("t", {"id": "int", "doc": "variant"}, key=["id"], history=True)
    lake.sync("t", [{"id": number, "doc": {"old": 1}} for number in range(6)])
    lake.sync("t", [{"id": number, "doc": each} for number, each in enumerate(documents)])
    found = lake.query("SELECT to_json(doc) AS doc FROM silver.t ORDER BY id")
    assert [each["doc"] and json.loads(each["doc"]) for each in found] == [*documents, {"old": 1}]
    assert lake.query("SELECT variant_get(doc, '$.a[0]', 'int') AS a FROM silver.t WHERE id = 0") == [{"a": 1}]
    lake.assert_sound("t")

"""Landing files, as people really save them."""

import gzip
import json
import os
from decimal import Decimal

import pyarrow.parquet
import pytest

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.sources.file_records import read_records
from lakehouse_orchestration.upkeep import targets
from lakehouse_orchestration.upkeep.backups import backup
from lakehouse_orchestration.upkeep.health import FileStats

CLEAN = 'order_id,name\n1,Zoë\n2,"a,b;c"\n'
SAVED = {
    "with a BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": 'order_id;name\n1;Zoë\n2;"a,b;c"'.encode(),
    "tabs": "order_id\tname\n1\tZoë\n2\ta,b;c\n".encode(),
    "header case and spaces": CLEAN.replace("order_id,name", " Order ID ,NAME").encode(),
    "a title and empty rows": f"Orders for March\n\n{CLEAN},\n\n".encode(),
    "Excel's hint": f"sep=,\n{CLEAN}".encode(),
}


def records(path, content):
    path.write_bytes(content)
    table = Table.model_validate(
        {"name": "t", "source": {"files": path.name}, "columns": {"order_id": "int", "name": "string"}}
    )
    return [json.loads(record) for _, record in read_records(path, table)]


@pytest.mark.parametrize("way", SAVED)
def test_a_saved_csv_reads_like_the_clean_one(tmp_path, way):
    assert records(tmp_path / "a.csv", SAVED[way]) == [
        {"order_id": "1", "name": "Zoë"},
        {"order_id": "2", "name": "a,b;c"},
    ]


@pytest.mark.parametrize(
    "text", ['{"a":1}\r\n\r\n{"a":"]"}', '\ufeff[{"a":1},{"a":"]"}]', '[\n {"a": 1},\n {\n"a": "]"}\n]\n']
)
def test_json_lines_and_arrays(tmp_path, text):
    assert records(tmp_path / "a.json", text.encode()) == [{"a": 1}, {"a": "]"}]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"PK\x03\x04", "Excel"), (b"a,b\n1,2", "header"), (b'order_id\n"1', "not closed")]
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path, content, cause):
    with pytest.raises(NeedsDecision, match=rf"a\.csv.*{cause}"):
        records(tmp_path / "a.csv", content)


def test_each_file_lands_once_and_one_that_changes_is_named(lake):
    landing = lake.root / "landing"
    landing.mkdir()
    (landing / "b.csv").write_text('id,price,day\n1,2,2026-01-01\n2,"1,5",\n3,1,03/04/2026\n')
    (landing / "_temporary").mkdir()
    (landing / "_temporary" / "b.csv").write_text("id\n98\n")
    (landing / "c.csv.tmp").write_text("id\n99\n")
    lake.declare(
        "t", {"id": "int", "price": "decimal(5,2)", "day": "date"}, key=["id"], source={"files": "landing/**/*.csv*"}
    )
    lake.sync("t")
    reasons = lake.reasons("t")
    assert "source.csv.decimal_mark" in reasons[3] and "'format'" in reasons[4]

    # The file that comes later sorts first, so it does not win.
    (landing / "a.csv").write_text("id,price,day\n1,1,\n5,5,\n")
    with (landing / "b.csv").open("a") as grown:
        grown.write("4,4,\n")
    assert lake.land("t").records == 3
    assert lake.land("t").records == 0
    (landing / "a.csv").write_text("id,price,day\n1,1,\n6,6,\n")
    with pytest.raises(NeedsDecision, match=r"a\.csv was changed.*lakehouse accept t"):
        lake.land("t")
    lake.run("accept", "t")
    lake.sync("t")
    assert lake.rows("t", "id", "price") == [(1, 2), (4, 4), (6, 6)]


def test_a_commit_does_not_list_every_file_that_was_ever_read(lake):
    landing, progress = lake.root / "landing", lake.project.storage / "bronze" / "t" / "_progress"
    landing.mkdir()
    for number in range(1200):
        (landing / f"{number}.json").write_text(json.dumps({"id": number}))
    lake.declare("t", {"id": "int"}, source={"files": "landing"})
    assert lake.land("t").records == 1200
    (landing / "new.json").write_text('{"id": -1}')
    (landing / "7.json").write_text('{"id": 7}\n{"id": -7}')
    assert (lake.land("t").records, lake.land("t").records) == (2, 0)
    assert json.loads(next(lake.delta("t", "bronze").history())["userMetadata"])["note"]["files"].keys() == {
        "landing/new.json",
        "landing/7.json",
    }
    (landing / "8.json").write_text('{"id": -8}')
    assert "8.json was changed" in lake.run("accept", "t").stdout
    lake.sync("t")
    assert lake.rows("t", "id") == [-8, -7, -1, *range(8), *range(9, 1200)]

    (segment,) = progress.glob("files-*")
    backup(lake.project, FileStats(lake.project, targets.select(lake.project, ["bronze.t"])[0])).run(lake.engine)
    assert (lake.project.backup_of("bronze.t") / "_progress" / segment.name).read_bytes() == segment.read_bytes()
    segment.unlink()
    assert "is missing or damaged" in lake.start("status").communicate(timeout=60)[0]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "id,name\n1,a\nid,name,active\n2,b,yes\n", "looks like a header too"),
        ("a.csv", "1,New,a\n2,Active,b\n3,Old,c\n", "looks like a row"),
        ("a.json", '[{"id": 1},\n{"id": 2},\n{"i', "is cut off"),
    ],
)
def test_a_file_that_would_lose_lines_is_refused(lake, name, text, cause):
    lake.declare("t", {"id": "int", "name": "string", "active": "string"}, source={"files": name})
    (lake.root / name).write_text(text)
    assert cause in lake.run("sync", expect=1).stderr


PRICES = {"id": "int", "price": "decimal(7,2)"}


@pytest.mark.parametrize("text", ['id,price\n1,1.500\n2,"7,25"\n', "id;price\n1;1.500\n2;7\n"])
def test_a_point_that_may_group_thousands_is_not_guessed(lake, text):
    lake.declare("t", PRICES, source={"files": "a.csv"})
    (lake.root / "a.csv").write_text(text)
    with pytest.raises(NeedsDecision, match=r"a\.csv:2: 1\.500 could be 1500, since.*source\.csv\.decimal_mark"):
        lake.sync("t")
    lake.redeclare("t", source={"files": "a.csv", "csv": {"decimal_mark": ","}})
    lake.sync("t")
    assert lake.rows("t", "id", "price")[0] == (1, 1500)


@pytest.mark.parametrize("text", ["id,price\n1,1.500\n2,7\n", "id;price\n1;1.500\n2;7.25\n"])
def test_a_point_is_the_decimal_mark_where_nothing_speaks_against_it(lake, text):
    lake.declare("t", PRICES, source={"files": "a.csv"})
    (lake.root / "a.csv").write_text(text)
    lake.sync("t")
    assert lake.rows("t", "id", "price")[0] == (1, Decimal("1.50"))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_file_that_lacks_a_column_is_refused_unless_that_is_optional(lake, name):
    lake.declare("t", PRICES | {"unit": {"type": "string", "default": "kg"}}, source={"files": name})
    if name == "a.csv":
        (lake.root / name).write_text("id,cost\n1,5\n")
    else:
        pyarrow.parquet.write_table(pyarrow.table({"id": [1], "cost": [5]}), lake.root / name)
    with pytest.raises(NeedsDecision, match=f"{name} has no column price; it has cost instead.*optional_columns"):
        lake.sync("t")
    lake.redeclare("t", source={"files": name, "optional_columns": ["price"]})
    lake.sync("t")
    assert lake.rows("t", "id", "price", "unit") == [(1, None, "kg")]
    # A file that has landed is not judged again.
    lake.redeclare("t", source={"files": name})
    (lake.root / name).touch()
    assert lake.land("t").records == 0


def test_a_file_that_is_replaced_by_one_of_the_same_size_and_time_is_noticed(lake):
    lake.declare("t", {"id": "int"}, source={"files": "a.csv"})

    def put(text):
        (lake.root / "a.csv").write_text(text)
        os.utime(lake.root / "a.csv", (1_700_000_000,) * 2)

    put("id\n1\n")
    assert lake.land("t").records == 1
    put("id\n1\n")
    assert lake.land("t").records == 0
    put("id\n2\n")
    with pytest.raises(NeedsDecision, match=r"a\.csv was changed"):
        lake.land("t")


def test_a_spreadsheets_serial_date_is_named(lake):
    lake.declare("t", {"id": "int", "day": "date", "at": "timestamp"}, source={"files": "a.csv"})
    (lake.root / "a.csv").write_text("id,day,at\n1,46082,\n2,,46082.5\n3,20260301,\n")
    lake.sync("t")
    reasons = lake.reasons("t")
    assert ["serial date" in reasons[line] for line in (2, 3, 4)] == [True, True, False] and "yyyyMMdd" in reasons[4]

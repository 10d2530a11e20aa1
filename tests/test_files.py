"""Landing files, as people really save them."""

import gzip
import json

import pytest

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.sources.file_records import read_records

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
    (landing / "a.csv").write_text("id,price\n1,1\n5,5\n")
    with (landing / "b.csv").open("a") as grown:
        grown.write("4,4,\n")
    assert lake.land("t").records == 3
    assert lake.land("t").records == 0
    (landing / "a.csv").write_text("id,price\n1,1\n6,6\n")
    with pytest.raises(NeedsDecision, match=r"a\.csv was changed.*lakehouse accept t"):
        lake.land("t")
    lake.run("accept", "t")
    lake.sync("t")
    assert lake.rows("t", "id", "price") == [(1, 2), (4, 4), (6, 6)]

"""The records that real connectors sent, the columns that suit them, and the databases' final tables."""

import decimal
import json

from folders import TESTS
from lake import Record

CAPTURES = TESTS / "captures"
POSTGRES = {
    "t": {"id": "int", "v": "string", "status": "string", "big": "string", "extra": "int"},
    "gone": {"id": "int", "name": "string", "n": "int"},
    "race": {"id": "int", "v": "string"},
}
POSTGRES_TYPES = {
    "id": ("int", {}),
    "d": ("decimal(10,2)", {}),
    "vd": ("string", {}),
    "dt": ("date", {"infinity": "clamp"}),
    "ts3": ("timestamp_ntz", {"infinity": "clamp", "unit": "millis"}),
    "ts6": ("timestamp_ntz", {"infinity": "clamp", "unit": "micros"}),
    "tz": ("timestamp", {"infinity": "clamp"}),
    "t3": ("string", {"unit": "millis"}),
    "t6": ("string", {"unit": "micros"}),
    "ttz": ("string", {}),
    "j": ("struct<a:int>", {}),
    "u": ("string", {}),
    "b1": ("boolean", {}),
    "b10": ("string", {"bits": 10}),
    "by": ("binary", {}),
    "iv": ("string", {"unit": "micros"}),
    "f": ("double", {}),
    "arr": ("array<int>", {}),
}


def captured(database, setting, table):
    lines = map(json.loads, (CAPTURES / database / f"{setting}.jsonl").read_text().splitlines())
    return [
        Record(line["value"], line["key"], headers=line["headers"] or {})
        for line in lines
        if line["topic"].endswith(f".{table}")
    ]


def final_table(database, table):
    return json.loads((CAPTURES / database / "final-tables.json").read_text(), parse_float=decimal.Decimal)[table]

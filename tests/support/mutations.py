"""Records of every format whose values or bytes are damaged at random."""

import base64
import os

from debezium_records import PLACEHOLDER, postgres
from lake import Record, as_bytes

# Of each format. `make fuzz` sets it.
RECORDS = int(os.environ.get("LAKEHOUSE_MUTATIONS", 3000))
COLUMNS = {
    "id": "int",
    "qty": "int",
    "price": "decimal(5,2)",
    "exact": "decimal(38,9)",
    "ratio": "double",
    "day": "date",
    "at": "timestamp",
    "counted": {"type": "timestamp", "unit": "micros"},
    "text": "string",
    "flag": "boolean",
    "raw": "binary",
}
ODD_VALUES = [
    *(
        b"null",
        b"true",
        b"0",
        b"-0",
        b"-0.0",
        b"1.5",
        b"1.50",
        b"1e3",
        b"1E-3",
        b"1e999",
        b"-1",
        b"2147483648",
        b"9" * 19,
        b"9" * 50,
    ),
    *(
        b"0.1234567890123456789",
        b'""',
        b'" "',
        b'"1"',
        b'" 1"',
        b'"1.0"',
        b'"x"',
        b'"NaN"',
        b'"AA=="',
        b'"gAAAAAAAAAA="',
        b'"1234"',
    ),
    *(
        b'"\\u0000"',
        b'"\\ud800"',
        b'"2026-02-30"',
        b'"2026-01-01"',
        b'"0000-01-01"',
        b'"2026-01-01T25:00:00Z"',
        b'"infinity"',
    ),
    *(
        b'"2026-01-01T00:00:00+19:00"',
        b"[]",
        b"[1]",
        b"{}",
        b'{"scale":2,"value":"AQ=="}',
        b'{"scale":-9e9}',
        f'"{PLACEHOLDER}"'.encode(),
    ),
]


def mutated(content, rng):
    """Half keep the JSON whole and change a value; the others damage the bytes."""
    data, at = bytearray(content), rng.randrange(len(content))
    if rng.random() < 0.6:
        start = rng.choice([index for index, byte in enumerate(data) if byte == ord(":")] or [0]) + 1
        end = min([len(data), *(found for mark in b",}" if (found := data.find(mark, start)) >= 0)])
        data[start:end] = rng.choice(ODD_VALUES)
    else:
        span = slice(at, at + rng.choice([0, 1, 1, 8, len(data)]))
        data[span] = rng.choice([b"", rng.randbytes(1), bytes([rng.choice(b'{}[]",:\\ 0-.e')]), data[span] * 2])
    return bytes(data)


def fuzzed_records(record_format, count, rng):
    for index in range(count):
        row = {"id": index % 5000, "qty": index, "price": 1.25, "exact": "7", "ratio": 0.5, "day": "2026-01-01"}
        row |= {"at": "2026-01-01T00:00:00Z", "counted": index, "text": "é", "flag": True, "raw": "AAEC"}
        if record_format != "plain":
            row |= {"price": base64.b64encode(rng.randbytes(2)).decode(), "exact": "AQ==", "day": 20454}
        record = Record(row, {"id": row["id"]})
        if record_format == "debezium":
            record = postgres(rng.choice("cuud"), row, index + 1)
        elif rng.random() < 0.1:
            record.value = None
        key = as_bytes(record.key)
        record.key = mutated(key, rng) if rng.random() < 0.1 else key
        record.value = record.value and mutated(as_bytes(record.value), rng)
        yield record

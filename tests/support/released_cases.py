"""Seeded tables and records of every kind, and all that a lake stores for them.

`released/` has what the release of format 1 stored. To record it again, copy this file, what it imports
and `test_released.py` into the tests of that commit, and run
`RECORD_RELEASED=FOLDER pytest tests/test_released.py` there.
"""

import contextlib
import io
import itertools
import json
import lzma
import random
import re
from decimal import Decimal

import fastavro
import pyarrow
from deltalake import QueryBuilder

from captured_records import POSTGRES, POSTGRES_TYPES, captured
from debezium_records import PLACEHOLDER, START, envelope, mysql, postgres
from folders import TESTS
from http_stub import QuietHandler, listening
from lake import Record, as_bytes
from mutations import COLUMNS, fuzzed_records
from source_database import postgres_workload

DEBEZIUM = {"format": "debezium"}
ROW = {"id": "int", "v": "string", "n": "int", "body": "string"}
RULES = [
    {"name": "held", "sql": "n % 17 <> 0"},
    {"name": "dropped", "sql": "n % 19 <> 0", "on_fail": "drop"},
    {"name": "warned", "sql": "v IS NOT NULL", "on_fail": "warn"},
]
_AMOUNT = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
AVRO = {
    "type": "record",
    "name": "Item",
    "fields": [
        {"name": "id", "type": "int"},
        {"name": "amount", "type": ["null", _AMOUNT]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
        {"name": "kind", "type": {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}},
    ],
}


def shuffled(records, rng, batches=3):
    """Most come in order, some batches late, and some twice."""
    timed = [(at + (rng.random() < 0.2) * rng.uniform(0, len(records)), each) for at, each in enumerate(records)]
    timed += [(at + rng.uniform(0, len(records)), each) for at, each in enumerate(records) if rng.random() < 0.1]
    arrivals = [each for _, each in sorted(timed, key=lambda pair: pair[0])]
    cuts = [len(arrivals) * number // batches for number in range(batches + 1)]
    return [arrivals[start:end] for start, end in itertools.pairwise(cuts)]


def _postgres(rng, *, toast, truncate, **keys):
    records = postgres_workload(rng, toast=toast, truncate=truncate)[1]
    return {"columns": ROW, "key": ["id"], "source": DEBEZIUM, **keys}, shuffled(records, rng)


def _mysql_key_changes(rng):
    records = []
    for step in range(600):
        key = rng.randrange(80)
        record = mysql(rng.choice("cuuud"), {"id": key, "v": rng.choice("abc"), "n": step}, f"bin.{step // 99}", step)
        if record.value["op"] == "u":
            record.value["before"] = {"id": rng.choice([key, key, rng.randrange(80)])}
        records.append(record)
    return {"columns": ROW, "key": ["id"], "source": DEBEZIUM, "history": True}, shuffled(records, rng)


def _snapshots(rng):
    batches, sent = [], itertools.count(1)
    for start in (500, 100, 300):
        keys = rng.sample(range(60), 45)
        marks = ["true"] * 44 + ["last"]
        read = [
            postgres("r", {"id": key, "v": f"at {start}"}, start, sent=next(sent), snapshot=mark)
            for key, mark in zip(keys, marks, strict=True)
        ]
        for step in range(1, 80):
            row = {"id": rng.randrange(60), "v": rng.choice("ab"), "body": rng.choice([PLACEHOLDER, "long"])}
            unpositioned = envelope("r", row | {"body": "read"}, {"connector": "mysql", "snapshot": "incremental"}, 0)
            read.append(postgres(rng.choice("uud"), row, start + step, sent=next(sent)))
            if rng.random() < 0.1:
                read.append(Record(unpositioned | {"ts_ms": START + next(sent)}, {"id": row["id"]}))
        batches.append(read)
    return {"columns": ROW, "key": ["id"], "source": DEBEZIUM | {"resnapshot": "sweep"}, "history": True}, batches


def _events(rng):
    for step in range(700):
        told = {name: rng.choice([1, 2, -3, None, "x"]) for name in "ab" if rng.random() < 0.6}
        told |= {"day": f"2026-01-0{rng.randrange(1, 4)}", "region": rng.choice(["eu", "us", "Ü"])}
        event = {"id": rng.randrange(90), "at": START + step // 2, "gone": rng.random() < 0.15} | told
        yield Record(event, partition=rng.randrange(2))


def _plain(rng, **keys):
    columns = {"id": "int", "region": "string", "at": {"type": "timestamp", "unit": "millis"}, "day": "date"}
    columns |= {"a": "int", "b": "int", "total": "bigint"}
    return {"columns": columns, **keys}, shuffled(list(_events(rng)), rng)


def _mutated(rng, record_format):
    records = list(fuzzed_records(record_format, 1200, rng))
    return {"columns": COLUMNS, "key": ["id"], "source": {"format": record_format}}, [records]


def _captured(rng, setting, table):
    columns = POSTGRES.get(table) or {name: {"type": kind} | told for name, (kind, told) in POSTGRES_TYPES.items()}
    source = {"format": "debezium-flat" if setting == "flattened" else "debezium"}
    batches = shuffled(captured("postgres", setting, table), rng, 2 if table == "t" else 1)
    return {"columns": columns, "key": ["id"], "source": source, "history": table == "t"}, batches


def _avro(rng):
    records = []
    for step in range(600):
        item = {"id": rng.randrange(200), "amount": rng.choice([None, Decimal(step) / 4]), "at": START * 1000 + step}
        fastavro.schemaless_writer(body := io.BytesIO(), AVRO, item | {"tags": ["é"] * (step % 3), "kind": "B"})
        records.append(Record(b"\0\0\0\0\1" + body.getvalue()[: rng.choice([None] * 8 + [3, 9])]))
    columns = {"id": "int", "amount": "decimal(4,2)", "at": "timestamp", "tags": "array<string>", "kind": "string"}
    return {"columns": columns, "key": ["id"], "source": {"encoding": "avro"}}, [records]


def _csv(rng):
    cells = ["1", "1.50", "", " 2", "x", "1e2", '"1,5"', "2026-01-01", "true", "NULL"]
    lines = (f"{rng.randrange(150)},{','.join(rng.choices(cells, k=rng.choice([3] * 9 + [4])))}" for _ in range(500))
    columns = {"id": "int", "price": "decimal(5,2)", "text": "string", "day": "string"}
    return {"columns": columns, "key": ["id"], "source": {"files": "a.csv"}}, ["\n".join([",".join(columns), *lines])]


_TOTAL = {"sql": {"total": "coalesce(a, 0) * 10 + b"}}
_PARTIAL = {"order_by": ["at"], "updates": "partial", "delete_when": "gone", "history": True, "untracked": ["at"]}
CASES = {
    "postgres": lambda rng: _postgres(rng, toast=False, truncate=False, rules=RULES, change_feed=True),
    "toast_and_moves": lambda rng: _postgres(rng, toast=True, truncate=False, history=True, change_feed=True),
    "truncate": lambda rng: _postgres(rng, toast=False, truncate=True, history=True, untracked=["n"], rules=RULES),
    "mysql_key_changes": _mysql_key_changes,
    "snapshots": _snapshots,
    "partial": lambda rng: _plain(rng, key=["id"], transform=_TOTAL, **_PARTIAL),
    "kafka_order": lambda rng: _plain(rng, key=["id", "region"], layout={"partition_by": ["day"]}, change_feed=True),
    "unique_by": lambda rng: _plain(rng, unique_by=["id"], rules=[{"name": "a", "sql": "a > 0"}]),
    "append_only": lambda rng: _plain(rng, layout={"partition_by": ["region"]}, transform=_TOTAL, change_feed=True),
    "mutated_plain": lambda rng: _mutated(rng, "plain"),
    "mutated_debezium": lambda rng: _mutated(rng, "debezium"),
    "mutated_flat": lambda rng: _mutated(rng, "debezium-flat"),
    "capture": lambda rng: _captured(rng, "with-schema", "t"),
    "capture_flattened": lambda rng: _captured(rng, "flattened", "t"),
    "capture_types": lambda rng: _captured(rng, "no-schema", "ty"),
    "avro": _avro,
    "csv": _csv,
}


def case(name):
    """A table's keys and its batches. A batch is records, or the text of a file."""
    rng = random.Random(name)
    keys, batches = CASES[name](rng)
    clock = itertools.count(START, 2)

    def timed(each):
        value, key = as_bytes(each.value), as_bytes(each.key)
        # The release ignored these, and today one that is shuffled away from its delete is a delete of its own.
        key = b'{"id":-1}' if value is None and keys.get("source", {}).get("format") == "debezium" else key
        return Record(value, key, each.partition, each.headers, next(clock) - rng.choice([0, 0, 0, 50]))

    return keys, [batch if isinstance(batch, str) else list(map(timed, batch)) for batch in batches]


@contextlib.contextmanager
def registry():
    """It answers every question with the one schema."""

    class Answer(QuietHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"subject": "s", "id": 1, "version": 1, "schema": json.dumps(AVRO)}).encode())

    with listening(Answer) as url:
        yield url


def as_lines(rows, topic):
    """Sorted JSON, with no trace of the test's own topic."""
    return sorted(json.dumps(row, default=str, sort_keys=True).replace(topic, "t") for row in rows.to_pylist())


def stored(lake):
    def read(name, layer="silver", columns="*"):
        query = QueryBuilder().register("t", lake.delta(name, layer)).execute(f"SELECT {columns} FROM t")
        return as_lines(pyarrow.table(query.read_all()), lake.topic("t"))

    found = {"silver": read("t"), "quarantine": read("t", "quarantine", '"partition", "offset", reason, detail')}
    if lake.declared["t"].get("history"):
        found["history"] = read("t_history")
    if lake.declared["t"].get("change_feed"):
        feed = pyarrow.table(lake.delta("t").load_cdf().read_all())
        found["change feed"] = as_lines(feed.drop_columns(["_commit_version", "_commit_timestamp"]), lake.topic("t"))
    return found


def released(name):
    return _corrected(json.loads(lzma.decompress((TESTS / "released" / f"{name}.json.xz").read_bytes())), name)


def _corrected(layers, name):
    """With what has been put right since: two kinds of position, and the advice for an infinite time."""
    corrections = {
        # A binlog's `row` starts again in each event, so it no longer orders.
        "mysql_key_changes": (r'("source": \[1, \d+, \d+), 0\]', rf"\1, {2**63 - 1}]"),
        # The rows of the incremental snapshot come before the next commit.
        "capture": (r'("source": \[1, 22308992), 22308992\]', r"\1, 0]"),
    }
    advice = "to store infinity as the year 1 or 9999, add 'infinity: clamp'"
    old, new = corrections.get(name, (r'("detail": "infinity".*: )a number needs[^"]*', rf"\1{advice}"))
    return {layer: sorted(re.sub(old, new, line) for line in lines) for layer, lines in layers.items()}

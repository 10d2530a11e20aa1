"""Each limit of the reference, far exceeded, by a command whose memory and CPU time the kernel caps."""

import gzip
import json
import sys

import pytest

from lake import COMMAND

pytestmark = pytest.mark.slow

CAPPED = ["prlimit", f"--data={3 << 30}", "--cpu=60"]


def capped(lake, *arguments, command=COMMAND):
    process = lake.start(*arguments, command=[*CAPPED, *command])
    said = process.communicate()[0]
    assert process.returncode >= 0 and "MemoryError" not in said, said
    return process.returncode, said


def test_records_past_a_limit_are_quarantined(lake):
    lake.declare("t", {"id": "int", "text": "string"})
    many = dict.fromkeys(map(str, range(500_000)), 0)
    deep = b'{"id":3,"text":' + b"[" * 1_000_000 + b"]" * 1_000_000 + b"}"
    lake.produce("t", [{"id": 1, "text": "x" * (30 << 20)}, {"id": 2} | many, deep, {"id": 4}])
    assert capped(lake, "sync")[0] == 0 and lake.rows("t", "id") == [4]
    reasons = lake.reasons("t")
    assert "16 MiB" in reasons[0] and "10,000" in reasons[1] and "999 levels" in reasons[2]


def test_files_past_a_limit_are_refused(lake):
    packed = gzip.compress(b"\n" * (64 << 20))
    files = {
        "packed.jsonl.gz": ([packed] * 200, "over 500 times its size"),
        "wide.csv": ([b"id,n\n1", b"," * (20 << 20), b"\n"], "over 100,000 cells"),
        "long.jsonl": ([b'{"id":"', *[b"x" * (1 << 20)] * 100], "limit of 16 MiB"),
        "array.json": ([b"[", *[b'{"id":1},' * 120_000] * 300], "limit of 256 MiB"),
    }
    for name, (parts, _) in files.items():
        with (lake.root / name).open("wb") as file:
            file.writelines(parts)
        lake.declare(name.partition(".")[0], {"id": "int", "n": "int"}, source={"files": name})
    code, said = capped(lake, "sync")
    assert code == 1 and [name for name, (_, limit) in files.items() if limit not in said] == [], said
    script = "import pathlib, sys; from lakehouse_orchestration.gold.labels import read_labels as read"
    _, said = capped(lake, command=[sys.executable, "-c", f"{script}; read(pathlib.Path('array.json'), [])"])
    assert "limit of 256 MiB for labels" in said


WINDOW = {"time": "at", "sliding": {"size": "3000d", "every": "1s"}, "aggregates": {"n": "count(*)"}}


@pytest.mark.parametrize(
    ("keys", "limit"),
    [
        ({"columns": {f"c{number}": "int" for number in range(20_000)}}, "limit of 1,600"),
        ({"columns": {"deep": "array<" * 100_000 + "int" + ">" * 100_000}}, "12 levels"),
        ({"columns": {"at": "timestamp"}, "windows": {"w": WINDOW}}, "100"),
        ({"description": "x" * (100 << 20)}, "limit of 1 MB"),
    ],
    ids=["columns", "levels", "windows", "size"],
)
def test_declarations_past_a_limit_are_refused(lake, keys, limit):
    (lake.root / "tables").mkdir()
    (lake.root / "tables" / "t.yaml").write_text(json.dumps({"source": {"topic": "t"}} | keys))
    code, said = capped(lake, "check")
    assert code == 2 and limit in said and len(said) < 2000, said[:2000]

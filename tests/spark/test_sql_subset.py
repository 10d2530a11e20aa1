"""Random expressions of the subset give in this process what they give on Spark, in type and in value."""

import datetime
import random
from decimal import Decimal

import pyarrow
import pytest

from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.core.sql.expression import NeedsSpark, SqlFailure
from lakehouse_orchestration.core.sql.functions import FUNCTIONS
from lakehouse_orchestration.core.sql.translate import translate
from lakehouse_orchestration.spark.frames import SparkEvaluator, as_frame, numbered
from lakehouse_orchestration.storage.arrow_schema import arrow_type

TIMES = [datetime.datetime(2026, 3, 29, 1, 30), datetime.datetime(1969, 12, 31, 23, 59, 59, 999999)]
COLUMNS = {
    "tiny": ("tinyint", [0, 1, -3, 11]),
    "n": ("int", [0, 7, -7, 40_000]),
    "big": ("bigint", [1, -2, 2**31, 2**53 + 1]),
    "price": ("decimal(7,2)", [Decimal("0.00"), Decimal("1.25"), Decimal("-2.50"), Decimal("99999.99")]),
    "single": ("float", [0.1, -1.5, 16777216.0]),
    "ratio": ("double", [0.0, -0.0, 0.1, 2.5, float("nan"), float("inf")]),
    "text": ("string", ["", " a b ", "Ab,c", "ÀßİΣ", "😀x", "a\n", "12", "a%"]),
    "flag": ("boolean", [True, False]),
    "day": ("date", [time.date() for time in TIMES]),
    "at": ("timestamp", [time.replace(tzinfo=datetime.UTC) for time in TIMES]),
    "local": ("timestamp_ntz", TIMES),
    "tags": ("array<int>", [[], [1, None]]),
}
KINDS = {name: parse_type(kind) for name, (kind, _) in COLUMNS.items()}
# N stands for a number, S for a string, B for a condition and T for a time. The first forms of each have no part.
LEAVES = {
    "N": ["tiny", "n", "big", "price", "single", "ratio", "2", "-3", "0.1", "1.50", "1e1", "3000000000", "size(tags)"],
    "S": ["text", "TEXT", "'a'", "''", '"b"', "'É'"],
    "B": ["flag", "true", "NULL"],
    "T": ["day", "at", "local", "DATE '2026-03-29'", "TIMESTAMP '2026-03-29 01:30:00'"],
}
_ANY = ["coalesce(@, @)", "nvl(@, @)", "nullif(@, @)", "if({B}, @, @)", "CASE WHEN {B} THEN @ END"]
_TESTS = ["@ = @", "@ <> @", "@ < @", "@ >= @", "@ <=> @", "@ IS NULL", "@ BETWEEN @ AND @", "@ NOT IN (@, @)"]
FORMS = {
    "N": [
        *(f"({{N}} {sign} {{N}})" for sign in "+-*/%"),
        *(f"CAST({{N}} AS {kind})" for kind in ("int", "bigint", "double", "float", "decimal(20,1)")),
        *(f"{part}({{T}})" for part in ("year", "month", "day", "hour", "minute")),
        *("abs({N})", "-({N})", "length({S})"),
    ],
    "S": [
        *(f"{name}({{S}})" for name in ("lower", "upper", "trim", "ltrim", "rtrim", "md5")),
        *("({S} || {S})", "concat({S}, {S})", "replace({S}, {S}, {S})", "sha2({S}, 256)", "CAST({N} AS string)"),
        *("substring({S}, -3, 2)", "substr({S}, 0, 2)", "left({S}, 1)", "right({S}, 2)", "split_part({S}, ',', -1)"),
    ],
    "B": [
        *(f"({test.replace('@', f'{{{sort}}}')})" for test in _TESTS for sort in "NNST"),
        *("({B} AND {B})", "({B} OR {B})", "(NOT {B})", "({B} IS NOT TRUE)", "({T} > '2026-01-01')"),
        *(f"{name}({{S}}, {{S}})" for name in ("contains", "startswith", "endswith")),
        *("({S} LIKE '_x')", "({S} NOT LIKE 'a%')", "({S} RLIKE '^[a-z]+$')", "({S} RLIKE '\\\\w.$|^\\\\d')"),
    ],
    "T": ["({T} + INTERVAL 1 DAY)", "({T} - INTERVAL 90 MINUTES)", "to_date({T})", "CAST({T} AS timestamp)"],
}


def expression(rng, sort, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(LEAVES[sort])
    form = rng.choice(FORMS[sort]) if rng.random() < 0.8 else rng.choice(_ANY).replace("@", f"{{{sort}}}")
    first, *parts = form.split("{")
    return first + "".join(expression(rng, part[0], depth - 1) + part[2:] for part in parts)


def test_every_function_of_the_subset_is_drawn():
    drawn = " ".join([*_ANY, *(form for forms in (*FORMS.values(), *LEAVES.values()) for form in forms)])
    assert {name for name in FUNCTIONS if f"{name}(" not in drawn} == {"now", "current_date", "current_timestamp"}


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (2, 3))])
def test_random_expressions_agree_with_spark(lake, seed):
    rng, computed, failing = random.Random(seed), {}, []
    rows = pyarrow.table(
        {n: pyarrow.array(rng.choices([*own, None], k=40), arrow_type(KINDS[n])) for n, (_, own) in COLUMNS.items()}
    )
    while len(computed) < 300:
        sql = expression(rng, rng.choice("NNSBBT"), rng.choice([1, 1, 2]))
        try:
            translated = translate(sql, KINDS)
            computed[sql] = str(translated.kind), translated(rows).to_pylist()
        except SqlFailure:
            failing.append((sql, translated.kind))
        except NeedsSpark:
            continue
    # Generating code for so many expressions takes longer than interpreting them.
    lake.engine.spark.conf.set("spark.sql.codegen.wholeStage", "false")
    lake.engine.spark.conf.set("spark.sql.codegen.factoryMode", "NO_CODEGEN")
    frame = as_frame(lake.engine.spark, numbered(rows)).coalesce(1).sortWithinPartitions("_row_number")
    frame = frame.selectExpr(*(f"{sql} AS c{number}" for number, sql in enumerate(computed)))
    for sql, (_, kind), values in zip(computed, frame.dtypes, frame.toArrow().columns, strict=True):
        assert repr(computed[sql]) == repr((kind, values.to_pylist())), sql
    assert failing
    for sql, kind in failing[:8]:
        with pytest.raises(SqlFailure):
            SparkEvaluator(lake.engine).evaluate(sql, rows, kind)

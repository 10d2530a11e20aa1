"""The SQL subset, against values worked out from Spark's documentation. `test_sql_subset.py` asks Spark itself."""

from decimal import Decimal

import pyarrow
import pytest

from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.core.sql.expression import NeedsSpark, SqlFailure
from lakehouse_orchestration.core.sql.translate import translate

KINDS = {"n": parse_type("int"), "price": parse_type("decimal(5,2)"), "text": parse_type("string")}
ROWS = pyarrow.table(
    {
        "n": pyarrow.array([-7, 2**31 - 1, None], pyarrow.int32()),
        "price": pyarrow.array([Decimal("1.25"), Decimal("-999.99"), None], pyarrow.decimal128(5, 2)),
        "text": ["Zoë\n", "", None],
    }
)


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("N / 4", [-1.75, 536870911.75, None]),
        ("n % 4", [-3, 3, None]),
        ("n IN (-7, NULL)", [True, None, None]),
        ("n <=> NULL", [False, False, True]),
        ("n > 0 OR n - 1 < 0", [True, True, None]),
        ("price * price", [Decimal("1.5625"), Decimal("999980.0001"), None]),
        ("CAST(price AS decimal(5,1))", [Decimal("1.3"), Decimal("-1000.0"), None]),
        ('text > "Z"', [True, False, None]),
        ("text RLIKE 'ë$'", [True, False, None]),
        ("substring(text, -2, 1) || '!'", ["ë!", "!", None]),
    ],
)
def test_values(sql, expected):
    assert translate(sql, KINDS)(ROWS).to_pylist() == expected


@pytest.mark.parametrize("sql", ["n + 1", "1 / (n + 7 - n - 7)", "CAST(n AS tinyint)"])
def test_an_overflow_or_a_division_by_zero_fails(sql):
    with pytest.raises(SqlFailure):
        translate(sql, KINDS)(ROWS)


@pytest.mark.parametrize("sql", ["soundex(text)", "price / 3", "text RLIKE '(?i)z'", "text > 1", "n +"])
def test_the_rest_is_left_to_spark(sql):
    with pytest.raises(NeedsSpark):
        translate(sql, KINDS)

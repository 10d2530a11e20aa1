"""The shortcuts for large and regular columns give what plain Python gives."""

import random

import numpy
import pyarrow
import pytest

from lakehouse_orchestration.core.comparison import is_among, rows_at, same_rows
from lakehouse_orchestration.core.keys import index_in


@pytest.mark.parametrize(
    "texts",
    [
        ["ab"] * 1500,
        [""] * 1500,
        [None] * 1500,
        ["ab"] * 1499 + ["ac"],
        ["ab"] * 700 + [None] + ["ab"] * 799,
        [""] * 1499 + [None],
        # The same bytes as if all were "aa", cut at other places.
        ["aa"] * 700 + ["a", "aaa"] + ["aa"] * 798,
    ],
)
@pytest.mark.parametrize("choices", [["ab", "aa"], ["", None], []])
def test_nearly_uniform_texts_are_told_apart(texts, choices):
    values = pyarrow.chunked_array([["before a slice", *texts[:9]], texts[9:]], pyarrow.string())[1:]
    for each in (values, values.combine_chunks(), pyarrow.array(["x", *texts, "y"])[1:-1]):
        assert is_among(each, choices).tolist() == [text in choices for text in texts]


def test_a_row_is_found_at_its_first_place_however_its_values_are_spread():
    rng = random.Random(1)
    pools = [[0, 1, 2], [-7, -5], [2**63 - 1, -(2**63)], [2**63 - 1, 2**63 - 2], [3, None], ["t"], ["a", "", None]]
    for _ in range(300):
        chosen = rng.choices(pools, k=rng.randint(1, 3))
        schema = pyarrow.schema([(f"c{n}", pyarrow.array(pool).type) for n, pool in enumerate(chosen)])
        rows, others = (
            [dict(zip(schema.names, map(rng.choice, chosen), strict=True)) for _ in range(rng.randrange(8))]
            for _ in range(2)
        )
        found = index_in(pyarrow.Table.from_pylist(rows, schema), pyarrow.Table.from_pylist(others, schema))
        assert found.tolist() == [others.index(row) if row in others else -1 for row in rows]
        both = pyarrow.Table.from_pylist(rows + others, schema)
        assert index_in(both, both).tolist() == list(map((rows + others).index, rows + others))


@pytest.mark.parametrize("indexes", [[], [2, 0, 0], [*range(1500, 4000), *range(1500)], [*range(2500), 7]])
def test_rows_come_in_the_order_that_was_asked_for(indexes):
    rows = pyarrow.table({"n": pyarrow.chunked_array([range(1000), range(1000, 4000)])})
    assert rows_at(rows, numpy.array(indexes, numpy.int64))["n"].to_pylist() == indexes


def test_rows_differ_by_a_single_value_and_nan_equals_nan():
    one = pyarrow.table({"id": [1, 2, 3], "x": [float("nan"), None, 0.0], "tags": [["a"], [], None]})
    other = one.set_column(2, "tags", pyarrow.array([["a"], None, None]))
    assert same_rows(one, other, one.column_names).tolist() == [True, False, True]

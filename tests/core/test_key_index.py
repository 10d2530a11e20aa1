"""The key index names every row that has a key, for each type of key."""

import datetime
import random
from decimal import Decimal

import numpy
import pyarrow
import pytest

from lakehouse_orchestration.core.comparison import extreme
from lakehouse_orchestration.core.key_index import candidates, hashes_of, index_of

KEYS = {
    "integer": lambda n: (n - 20,),
    "string": lambda n: (f"é{n}" if n else None,),
    "composite": lambda n: (n % 7, Decimal(n // 7), datetime.date(2026, 1, 1)),
    "double": lambda n: (n / 2 if n else float("nan"),),
}


@pytest.mark.parametrize("kind", KEYS)
def test_the_candidates_are_the_rows_of_the_keys(kind):
    def as_table(numbers):
        columns = list(zip(*map(KEYS[kind], numbers), strict=True))
        return pyarrow.table(list(map(pyarrow.array, columns)), names=list("abc"[: len(columns)]))

    rng = random.Random(1)
    stored, wanted = rng.choices(range(50), k=120), [0, *rng.sample(range(1, 70), 20)]
    index = index_of([as_table(stored[:70]), as_table(stored[70:])])
    found = candidates(index, numpy.unique(hashes_of(as_table(wanted))))
    assert found.tolist() == [row for row, number in enumerate(stored) if number in wanted]


def test_the_extremes_of_positions_are_those_of_python_tuples():
    rng = random.Random(1)
    for _ in range(50):
        rows = [([rng.randrange(2) for _ in range(rng.randrange(3))], rng.choice([None, "a", "b"])) for _ in range(9)]
        values = pyarrow.array([{"source": source, "topic": topic} for source, topic in rows])
        for is_highest, choose in ((True, max), (False, min)):
            expected = choose(rows, key=lambda row: (row[0], row[1] or ""))
            assert tuple(extreme(values, is_highest=is_highest)[0].as_py().values()) == expected

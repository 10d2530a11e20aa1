"""The fold gives the source's table and its history, whatever the order of arrival and whatever is repeated."""

import random

import pytest

from in_memory import apply
from source_database import postgres_workload, with_tombstones

COLUMNS = {"id": "int", "v": "string", "n": "int", "body": "string"}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("toast", "truncate"), [(False, False), (True, False), (False, True), (True, True)])
def test_shuffled_changes_with_repeats_give_the_database(seed, toast, truncate):
    rng = random.Random(seed)
    database, records = postgres_workload(rng, toast=toast, truncate=truncate)
    records += rng.sample(records, len(records) // 10)
    rng.shuffle(records)
    outcome = apply(with_tombstones(records), COLUMNS, source={"format": "debezium"}, history=True, untracked=["n"])
    assert outcome.reasons == {}
    database.assert_equals(outcome, "t", ["v", "n", "body"], has_history=True)

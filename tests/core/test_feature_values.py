"""A feature set's values, against some that were worked out by hand."""

import datetime
from decimal import Decimal

import pyarrow as pa

from lakehouse_orchestration.config.serving import FeatureSet
from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.core.features import Features

SECOND = 10**6
FUNCTIONS = ("count", "sum", "mean", "min", "max", "distinct_count")
DECLARED = FeatureSet.model_validate(
    {
        "key": "card",
        "time": "at",
        "latest": "amount",
        "aggregates": {name: {"function": name, "column": "amount", "window": 10} for name in FUNCTIONS}
        | {"rows": {"function": "count", "window": 100}},
    }
)
FEATURES = Features(DECLARED, {"at": parse_type("timestamp"), "amount": parse_type("decimal(38,2)")})
HUGE = Decimal("1" + "0" * 33 + ".01")


def values(payments, *instants, card="a"):
    """Each payment is a card, a second and an amount, in the order of their positions."""
    cards, seconds, amounts = zip(*payments, strict=True)
    rows = {"card": cards, "at": pa.array([n and n * SECOND for n in seconds], pa.timestamp("us", "UTC"))}
    rows |= {"amount": pa.array(amounts, pa.decimal128(38, 2)), "_position": range(len(payments))}
    keys = pa.table({"card": [card] * len(instants)})
    return FEATURES.as_of(
        pa.table(rows).take(list(reversed(range(len(payments))))), keys, [round(each * SECOND) for each in instants]
    )


def test_a_window_has_its_end_and_not_its_start():
    payments = [("a", 20, 4), ("a", 10, 1), ("a", 15, None), ("a", 12, 1), ("b", 19, 50), (None, 19, 9), ("a", None, 9)]
    before, edge, later, long_after = values(payments, 9.999999, 19.999999, 20, 120)
    assert before is None and values(payments, 20, card="c") == [None]
    assert [edge[name] for name in ("amount", *FUNCTIONS, "rows")] == [None, 2, 2, 1.0, 1, 1, 1, 3]
    assert [later[name] for name in ("amount", *FUNCTIONS, "rows")] == [4, 2, 5, 2.5, 1, 4, 2, 4]
    assert [long_after[name] for name in ("amount", *FUNCTIONS, "rows")] == [4, 0, 0, None, None, None, 0, 0]
    assert long_after["at"] == datetime.datetime(1970, 1, 1, 0, 0, 20, tzinfo=datetime.UTC)


def test_a_sum_keeps_every_digit_and_a_tie_goes_to_the_later_record():
    (found,) = values([("a", 1, HUGE), ("a", 1, Decimal("0.02"))], 1)
    assert (str(found["sum"]), found["amount"]) == ("1" + "0" * 33 + ".03", Decimal("0.02"))

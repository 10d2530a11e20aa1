"""Which restrictions of a silver table a query's result must have."""

import pytest

from lakehouse_orchestration.config.access import Grant
from lakehouse_orchestration.governance.lineage import CannotTell, inherited

COLUMNS = {"silver.people": ["id", "email", "country"], "silver.orders": ["id", "buyer", "note"]}
MASKED, FILTERED = Grant(masks={"email": "hash"}), Grant(rows="country IN ('DE', 'AT')")


@pytest.mark.parametrize(
    ("query", "masks"),
    [
        ("with p as (select * from silver.people) select EMAIL as e, id from p", {"e": "hash"}),
        ("select max(email) as e, country from silver.people group by all", {"e": None}),
        ("select struct(email) as s from silver.people", {"s": None}),
        ("select note from silver.orders union all select email from silver.people", {"note": None}),
        ("select (select max(email) from silver.people) as e, note from silver.orders", {"e": None}),
        ("select o.* from silver.orders o join silver.people p on buyer = p.id", {}),
        ("select part from silver.people lateral view explode(split(email, '@')) t as part", {"part": None}),
    ],
)
def test_a_mask_follows_each_column_that_its_value_reaches(query, masks):
    assert inherited(query, COLUMNS, {"silver.people": MASKED}).masks == masks


def test_a_filter_follows_a_column_that_is_passed_on():
    query = (
        "select p.country as c, count(*) as n from silver.orders o left join silver.people p on buyer = p.id group by 1"
    )
    assert inherited(query, COLUMNS, {"silver.people": FILTERED}).rows == "\"c\" IN ('DE', 'AT')"


@pytest.mark.parametrize(
    "query",
    [
        "select count(*) as n from silver.people",
        "select lower(country) as country from silver.people",
        "select country, lag(id) over (order by id) as other from silver.people",
        "select a.country, b.id from silver.people a cross join silver.people b",
        "with p as (select * from silver.people) select country, (select count(*) from p) as n from p",
        "select to_json(p) as whole, country from silver.people p",
        "select country from delta.`/somewhere`",
        "this is no query",
    ],
)
def test_a_result_that_may_mix_rows_cannot_be_told(query):
    with pytest.raises(CannotTell):
        inherited(query, COLUMNS, {"silver.people": FILTERED})

"""dbt on the same engine."""

import pytest

from lakehouse_orchestration.spark import catalog

# The engine has one catalog, so the tests that name tables in it take turns.
pytestmark = pytest.mark.xdist_group("catalog")
MODELS = {
    "seen": "{{ config(materialized='incremental') }} select id from {{ source('silver', 'stock') }}",
    "total": "select sum(n) as n from {{ source('silver', 'orders') }}",
}


def test_gold_waits_for_a_blocked_table_builds_the_rest_and_survives_an_empty_catalog(lake):
    lake.configure(spark=lake.settings["spark"] | {"tables_at_once": 1})
    lake.declare("orders", {"n": "int"}, rules=[{"name": "positive", "sql": "n > 0", "on_fail": "block"}])
    lake.declare("stock", {"id": "int"})
    lake.write_models(MODELS | {"tests.yml": "models: [{name: seen, columns: [{name: id, data_tests: [unique]}]}]"})
    lake.produce("orders", [{"n": -1}])
    lake.produce("stock", [{"id": 1}])
    assert "Not built: gold.total" in lake.run("sync", expect=1).stderr
    assert lake.rows("seen", "id", layer="gold") == [1]
    assert "blocked" in lake.run("dbt", "run", "--select", "total", expect=1).stderr
    assert not (lake.project.storage / "gold" / "total").exists()

    # As after a restart of the engine. The model must be added to, not replaced, and so fails its test.
    catalog.unregister(lake.engine.spark, lake.project.storage / "gold" / "seen")
    lake.run("accept", "orders")
    lake.produce("stock", [{"id": 2}])
    assert "unique_seen_id: Got 1 result" in lake.run("sync", expect=1).stderr
    assert (lake.rows("seen", "id", layer="gold"), lake.rows("total", "n", layer="gold")) == ([1, 1, 2], [-1])
    assert "gold" not in lake.run("sync", "orders").stdout

"""dbt on the same engine."""

import pathlib

import pytest

from lakehouse_orchestration.spark import catalog

# The engine has one catalog, so the tests that name tables in it take turns.
pytestmark = pytest.mark.xdist_group("catalog")
MODELS = {
    "seen": "{{ config(materialized='incremental') }} select id from {{ source('silver', 'stock') }}",
    "total": "select sum(n) as n from {{ source('silver', 'orders') }}",
}


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_model_by_key_reads_only_the_files_that_can_hold_its_keys(lake):
    lake.declare("t", {"id": "int", "buyer": "string"}, key=["id"])
    lake.sync("t", [{"id": 1, "buyer": "ann"}])
    (of_ann,) = lake.delta("t").file_uris()
    counting = "select buyer, count(*) as n from {{ source('silver', 't') }} group by 1"
    lake.write_models({"counts": "{{ incremental_by_key('buyer', t='buyer') }}\n" + counting})
    lake.build_gold()
    lake.sync("t", [{"id": 2, "buyer": "o'secret"}, {"id": 3, "buyer": "zoe"}])
    pathlib.Path(of_ann).write_bytes(b"A read of this would fail.")
    lake.build_gold()
    assert lake.rows("counts", "buyer", "n", layer="gold") == [("ann", 1), ("o'secret", 1), ("zoe", 1)]
    assert not [log for log in lake.root.rglob("*.log") if "secret" in log.read_text()]

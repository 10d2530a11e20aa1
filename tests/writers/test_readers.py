"""Which readers each Delta feature shuts out, against what `check` says. Trino is in test_production.py."""

import pytest
from deltalake.exceptions import DeltaError

from lakehouse_orchestration.operations.preflight import SHUTS_OUT

from readers import through_duckdb

COLUMNS = {"id": "int", "n": "int", "at": "timestamp_ntz"}


READERS = {
    "DuckDB": lambda lake: through_duckdb(lake.store("t").paths["silver"], "id, n"),
    "delta-rs's SQL": lambda lake: lake.rows("t", "id", "n"),
    "delta-rs's to_pyarrow_table()": lambda lake: sorted(
        (row["id"], row["n"]) for row in lake.delta("t").to_pyarrow_table().to_pylist()
    ),
}


@pytest.mark.parametrize("feature", [None, *(pytest.param(each, marks=pytest.mark.slow) for each in SHUTS_OUT)])
def test_check_names_exactly_the_readers_that_are_shut_out(lake, feature):
    keys = {"change_feed": True, "rules": [{"name": "positive", "sql": "n > 0"}], "layout": {"cluster_by": ["n"]}}
    lake.configure(ingest={"deletion_vectors": False})
    lake.declare("t", COLUMNS, key=["id"], delta_features=[feature] if feature else [], **keys)
    lake.sync("t", [{"id": id, "n": 1} for id in (1, 2)])
    lake.sync("t", [{"id": 2, "n": 2}])
    warned = lake.run("check").stderr
    for name, read in READERS.items():
        if name in warned:
            with pytest.raises(DeltaError):
                read(lake)
        else:
            assert read(lake) == [(1, 1), (2, 2)], name

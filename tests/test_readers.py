"""Which readers each Delta feature shuts out, against what `check` says. Trino is in test_production.py."""

import importlib.resources

import duckdb
import pytest
from deltalake.exceptions import DeltaError

from lakehouse_orchestration.operations.preflight import SHUTS_OUT

COLUMNS = {"id": "int", "n": "int", "at": "timestamp_ntz"}


def through_duckdb(lake):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    extension = next(importlib.resources.files("duckdb_extension_delta").rglob("delta.duckdb_extension"))
    database.load_extension(str(extension))
    return database.execute(
        "SELECT id, n FROM delta_scan(?) ORDER BY id", [str(lake.store("t").paths["silver"])]
    ).fetchall()


READERS = {
    "DuckDB": through_duckdb,
    "delta-rs's SQL": lambda lake: lake.rows("t", "id", "n"),
    "delta-rs's to_pyarrow_table()": lambda lake: sorted(
        (row["id"], row["n"]) for row in lake.delta("t").to_pyarrow_table().to_pylist()
    ),
}


@pytest.mark.parametrize("feature", [None, *(pytest.param(each, marks=pytest.mark.slow) for each in SHUTS_OUT)])
def test_check_names_exactly_the_readers_that_are_shut_out(lake, feature):
    keys = {"change_feed": True, "rules": [{"name": "positive", "sql": "n > 0"}], "layout": {"cluster_by": ["n"]}}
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

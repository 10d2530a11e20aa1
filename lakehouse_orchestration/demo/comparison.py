"""Silver against the shop's own state, read by delta-rs and not by the engine that wrote it."""

from __future__ import annotations

import pyarrow
from deltalake import DeltaTable

from lakehouse_orchestration.demo.shop import KEYS, Shop


def differences(shop: Shop, table: str, silver: DeltaTable) -> list[object]:
    """The keys whose rows are missing, extra, doubled or different."""
    expected = dict(shop.tables[table])
    rows = pyarrow.table(silver.scan(list(next(iter(expected.values()))))).to_pylist()
    wrong = [row[KEYS[table]] for row in rows if expected.pop(row[KEYS[table]], None) != row]
    return wrong + list(expected)

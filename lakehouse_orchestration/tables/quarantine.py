"""Quarantine: the records that are held, each with its reason."""

from __future__ import annotations

import pyarrow as pa

from lakehouse_orchestration.core.arrow_types import with_columns
from lakehouse_orchestration.core.comparison import is_set


def held(records: pa.Table, problems: pa.Array) -> pa.Table:
    """Those of the records that have a problem. Its first line is the reason, which groups records."""
    parts = [problem.partition("\n") for problem in problems.drop_null().to_pylist()]
    reasons = pa.array([reason for reason, _, _ in parts], pa.string())
    details = pa.array([detail if line_break else None for _, line_break, detail in parts], pa.string())
    rows = records.filter(is_set(problems)) if parts else records.slice(0, 0)
    return with_columns(rows, {"reason": reasons, "detail": details})

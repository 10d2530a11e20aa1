"""The core's whole way, from records to rows, with no server and no file."""

from dataclasses import dataclass

import numpy
import pyarrow

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import fold, position
from lakehouse_orchestration.core.columns import TRUNCATE, has_op
from lakehouse_orchestration.core.decode import decode
from lakehouse_orchestration.core.validate import validate
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.declaration import in_force
from lakehouse_orchestration.tables.progress import SilverProgress

from lake import Record, as_bytes


@dataclass
class Outcome:
    layers: dict
    reasons: dict
    changes: pyarrow.Table

    def rows(self, name, *columns):
        """As `Lake.rows` gives them."""
        found = [tuple(row.values()) for row in self.layers[name].select(columns).to_pylist()]
        return sorted(found, key=lambda row: (row[0] is not None, row[0]))


def as_bronze(records):
    rows = [
        {
            "topic": "t",
            "partition": each.partition,
            "offset": offset,
            "order_time": offset,
            "key": as_bytes(each.key),
            "value": as_bytes(each.value),
            "headers": [{"key": name, "value": as_bytes(value)} for name, value in each.headers.items()] or None,
        }
        for offset, each in enumerate(each if isinstance(each, Record) else Record(each) for each in records)
    ]
    return bronze.as_batch(pyarrow.Table.from_pylist(rows), 1)


def apply(records, columns, *, source=None, schemas=None, **keys):
    """For a table with a key, and with no rule or transform."""
    declared = {"name": "t", "source": {"topic": "t"} | (source or {}), "columns": columns, "key": ["id"]} | keys
    table, raw = in_force(Table.model_validate(declared), SilverProgress(), {}), as_bronze(records)
    decoded = decode(raw, table, schemas)
    raw = raw.take(numpy.cumsum(decoded["_part"].to_numpy() == 0) - 1)
    placed = position.placed(decoded, raw, table, "declaration")
    validated = validate(placed, table, numpy.zeros(len(raw), bool), None, None)
    entries = validated.journal_entries(table)
    changes = fold.with_whole_past(entries, table, entries.filter(has_op(entries, TRUNCATE)))
    versions = fold.fold_changes(changes, table, fold.RowLogic(None, *[lambda rows: numpy.zeros(len(rows), bool)] * 2))
    problems = enumerate(validated.changes["_problem"].to_pylist())
    return Outcome(
        {"t": fold.live_rows(versions, table), "t_history": fold.intervals(versions, table)},
        {offset: problem.partition("\n")[0] for offset, problem in problems if problem},
        validated.changes,
    )

"""`format: debezium-flat`: rows as Debezium's ExtractNewRecordState leaves them.

They are taken in Kafka order: `__source_lsn` alone misorders, and a tombstone has no position at all.
"""

from dataclasses import replace

from lakehouse_orchestration.changes import plain
from lakehouse_orchestration.changes.debezium import NEEDS_KEY, instant
from lakehouse_orchestration.changes.envelope import Body, Envelope
from lakehouse_orchestration.changes.schema import DELETE, MARKER, UPSERT
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table


def envelope(table: Table, body: Body) -> Envelope:
    rows = plain.envelope(table, body)
    tombstone = DELETE if table.key else MARKER
    operation = sql.case(
        ("_is_tombstone", f"'{tombstone}'"),
        (f"{body.pick('.__deleted')} = 'true' OR {body.pick('.__op')} = 'd'", f"'{DELETE}'"),
        otherwise=f"'{UPSERT}'",
    )
    committed = f"try_multiply({body.pick('.__source_ts_ms', 'bigint')}, 1000L)"
    return replace(
        rows,
        stages=[rows.stages[0], {"_op": operation, "_committed": committed}],
        problem=sql.first_of([rows.problem, "NULL" if table.key else f"if(_op = '{DELETE}', {NEEDS_KEY}, NULL)"]),
        time=f"coalesce({instant('_committed')}, _order_time)",
        own_fields="startswith(_name, '__')",
    )

"""`format: plain`: a record is a row. A tombstone deletes its key."""

from lakehouse_orchestration.changes.envelope import Body, Envelope
from lakehouse_orchestration.changes.schema import DELETE, MARKER, UPSERT
from lakehouse_orchestration.changes.value import OBJECT, pick
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table


def envelope(table: Table, body: Body) -> Envelope:
    not_a_row = "the row and the header differ in length" if table.source.encoding == "csv" else "not a JSON object"
    return Envelope(
        stages=[
            {"_row": body.pick("", OBJECT)},
            {"_op": f"if(_is_tombstone, '{DELETE if table.key else MARKER}', '{UPSERT}')"},
        ],
        row_fields=pick(body.schema, "$.fields", "array<variant>"),
        problem=sql.case(
            ("_is_tombstone" if table.order_by else "false", "'a tombstone has no position under order_by'"),
            ("NOT _is_tombstone AND _row IS NULL", sql.literal(not_a_row)),
        ),
    )

"""`format: plain`: a record is a row. A tombstone deletes its key."""

import numpy as np

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import DELETE, MARKER, UPSERT
from lakehouse_orchestration.core.convert.field import fields_of
from lakehouse_orchestration.core.formats.envelope import Documents, Envelope, labelled, note
from lakehouse_orchestration.core.formats.format import Format
from lakehouse_orchestration.core.json_values import parse
from lakehouse_orchestration.core.objects import Objects


def envelope(table: Table, documents: Documents) -> Envelope:
    rows, is_tombstone, problems = Objects(documents.bodies), documents.is_tombstone, dict[int, str]()
    if table.order_by:
        note(problems, is_tombstone, "a tombstone has no position under order_by")
    not_a_row = "the row and the header differ in length" if table.source.encoding == "csv" else "not a JSON object"
    note(problems, ~is_tombstone & ~rows.is_object, not_a_row)
    for index in np.flatnonzero(~is_tombstone & ~rows.is_object).tolist():
        if type(body := documents.bodies[index]) is str and type(parse(body)) is dict:
            problems[index] = "the value is JSON inside a string; for an outbox, set table.expand.json.payload to true"
    operations = labelled(len(rows), (is_tombstone, DELETE if table.key else MARKER), otherwise=UPSERT)
    return Envelope(operations, rows, fields_of(documents.schema), problems)


FORMAT = Format(envelope, lambda bodies: bodies.is_object)

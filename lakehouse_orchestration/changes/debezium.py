"""`format: debezium`: change envelopes, ordered by the source database's own positions."""

from lakehouse_orchestration.changes import schema
from lakehouse_orchestration.changes.envelope import Body, Envelope
from lakehouse_orchestration.changes.nested import field_schema
from lakehouse_orchestration.changes.value import OBJECT, pick
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table

NEEDS_KEY = sql.literal("an update, delete or truncate needs 'key' in the table file")
_POSTGRES, _BINLOG, _SQL_SERVER = ("postgresql",), ("mysql", "mariadb"), ("sqlserver",)
_SOURCE_FIELDS = ("connector", "snapshot", "sequence", "file", "commit_lsn", "change_lsn")
_SOURCE_NUMBERS = ("lsn", "pos", "row", "event_serial_no", "ts_ms", "ts_us")
SOURCE_TYPE = "struct<{}>".format(
    ",".join([*(f"{name}:string" for name in _SOURCE_FIELDS), *(f"`{name}`:bigint" for name in _SOURCE_NUMBERS)])
)
_OPERATIONS = {
    "r": schema.UPSERT,
    "c": schema.UPSERT,
    "u": schema.UPSERT,
    "d": schema.DELETE,
    "t": schema.TRUNCATE,
    "m": schema.MARKER,
}


def instant(micros: str) -> str:
    """Old connectors write 0 for a snapshot row's time."""
    return f"timestamp_micros(if({micros} BETWEEN 1 AND 253402300799999999L, {micros}, NULL))"


def _sequence_item(index: int) -> str:
    """`sequence` is the text `["last commit's LSN","this change's LSN"]`; either may be null."""
    item = "substring_index(_source.sequence, ',', 1)" if index == 1 else f"split_part(_source.sequence, ',', {index})"
    return f"try_cast(btrim({item}, '[]\" ') AS bigint)"


def _sql_server_lsn(field: str) -> list[str]:
    digits = (
        f"if({field} RLIKE '^[0-9a-fA-F]{{8}}:[0-9a-fA-F]{{8}}:[0-9a-fA-F]{{4}}$', replace({field}, ':', ''), NULL)"
    )
    return [f"bigint(conv(substr({digits}, {start}, 10), 16, 10))" for start in (1, 11)]


def _log_position() -> str:
    """The change's place in its database's log, as numbers. NULL where the record gives none."""

    def is_from(connectors: tuple[str, ...]) -> str:
        return f"coalesce(_source.connector IN ({sql.literals(connectors)}), true)"

    # PostgreSQL sends changes in commit order, in which their own LSNs can run backwards.
    postgres = "array(greatest(_last_commit, _lsn), _lsn)"
    binlog_file = "try_cast(substring_index(_source.file, '.', -1) AS bigint)"
    binlog = f"array(coalesce({binlog_file}, 0), _source.pos, coalesce(_source.row, 0))"
    commit = _sql_server_lsn("_source.commit_lsn")
    change = [f"coalesce({part}, 0)" for part in (*_sql_server_lsn("_source.change_lsn"), "_source.event_serial_no")]
    return sql.case(
        (f"{is_from(_POSTGRES)} AND _lsn IS NOT NULL", postgres),
        (f"{is_from(_BINLOG)} AND _source.pos IS NOT NULL AND ({binlog_file} IS NOT NULL OR _in_snapshot)", binlog),
        (f"{is_from(_SQL_SERVER)} AND {commit[0]} IS NOT NULL", f"array({', '.join(commit + change)})"),
    )


def envelope(table: Table, body: Body) -> Envelope:
    by_source = table.source.order == "source"
    operations = " ".join(f"WHEN '{code}' THEN '{operation}'" for code, operation in _OPERATIONS.items())
    ends = "('last', 'last_in_data_collection')"
    in_snapshot = f"_source.snapshot IN ('true', 'first', 'first_in_data_collection') OR _source.snapshot IN {ends}"
    is_known = f"_source.connector IN ({sql.literals(_POSTGRES + _BINLOG + _SQL_SERVER)})"
    lacks_position = f"coalesce({is_known}, false) AND _log IS NULL" if by_source else "false"
    emitted = f"coalesce({body.pick('.ts_us', 'bigint')}, try_multiply({body.pick('.ts_ms', 'bigint')}, 1000L))"
    image = f"if(_code = 'd', {body.pick('.before', OBJECT)}, {body.pick('.after', OBJECT)})"
    fields = pick(body.schema, "$.fields", "array<variant>")
    return Envelope(
        stages=[
            {"_code": body.pick(".op"), "_source": body.pick(".source", SOURCE_TYPE)},
            {
                "_row": image,
                "_op": f"if(_is_tombstone, '{schema.MARKER}', CASE _code {operations} END)",
                "_last_commit": _sequence_item(1),
                "_lsn": f"coalesce(_source.lsn, {_sequence_item(2)})",
                "_in_snapshot": f"coalesce({in_snapshot}, false)",
                "_sent": emitted,
                "_committed": "coalesce(_source.ts_us, try_multiply(_source.ts_ms, 1000L))",
            },
            {"_log": _log_position() if by_source else "CAST(NULL AS array<bigint>)"},
        ],
        row_fields=pick(field_schema(fields, "after"), "$.fields", "array<variant>"),
        before=f"if(_code = 'u', {body.pick('.before', OBJECT)}, NULL)",
        problem=sql.case(
            (f"_op = '{schema.MARKER}'", "NULL"),
            ("_code IS NULL", sql.literal("not a Debezium envelope: it has no 'op'; check source.format")),
            ("_op IS NULL", "concat('unknown operation\\n', left(_code, 200))"),
            (f"{schema.IS_UPSERT} AND _row IS NULL", sql.literal("the change has no 'after' row")),
            ("false" if table.key else "_code IN ('u', 'd', 't')", NEEDS_KEY),
            (
                sql.all_of([lacks_position, "_code <> 'r' AND NOT _in_snapshot"]) if table.key else "false",
                sql.literal("the change has no log position; if none has, set source.order to kafka"),
            ),
        ),
        # Within one epoch, a snapshot's rows come before all that was streamed.
        source_position="if(_log IS NULL, array(), concat(array(if(_in_snapshot, 0L, 1L)), _log))",
        time=f"coalesce({instant('_committed')}, {instant('_sent')}, _order_time)",
        emitted=f"unix_micros(coalesce({instant('_sent')}, _order_time))",
        snapshot=sql.case(
            (f"_log IS NOT NULL AND _source.snapshot IN {ends}", f"'{schema.SNAPSHOT_END}'"),
            ("_log IS NOT NULL AND _in_snapshot", f"'{schema.SNAPSHOT_ROW}'"),
            (sql.all_of([lacks_position, schema.IS_UPSERT]), f"'{schema.FLOATS}'"),
        ),
    )

"""The columns of a change, besides the table's own."""

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.types import DataType, parse_type

# Values of `_op`. A record has one of all but VACATE, which marks the key that an update moved a row away from.
UPSERT, DELETE, VACATE, TRUNCATE, MARKER = "upsert", "delete", "vacate", "truncate", "marker"
HELD, DROPPED, SKIPPED, ERASED = "held", "dropped", "skipped", "erased"
# Never stored: a record that the quick decoder leaves to the full one.
UNUSUAL = "unusual"
IS_UPSERT = f"_op = '{UPSERT}'"
IS_DELETE = f"_op IN ('{DELETE}', '{VACATE}')"

# Values of `_snapshot`. An incremental row with no position of its own FLOATS behind the changes sent before it.
SNAPSHOT_ROW, SNAPSHOT_END, FLOATS = "row", "end", "floats"
IN_SNAPSHOT = f"coalesce(_snapshot IN ('{SNAPSHOT_ROW}', '{SNAPSHOT_END}'), false)"

# What names a bronze record. An offset alone is used again by a recreated topic.
RECORD_ID = ("batch", "topic", "partition", "offset")
ID_OF_CHANGE = [f"_position.`{name}`" for name in RECORD_ID]
RECORD_LABEL = "concat(_position.topic, '[', _position.partition, ']@', _position.offset)"


def _struct_of(table: Table, columns: list[str]) -> DataType:
    """Its fields are numbered, so that renaming a column leaves it as it is."""
    return DataType(
        "struct", children=tuple((f"c{n}", table.columns[name].data_type) for n, name in enumerate(columns))
    )


def numbered(values: list[str]) -> str:
    return sql.struct({f"c{index}": value for index, value in enumerate(values)})


def key_of(table: Table, prefix: str = "") -> str:
    return numbered([prefix + sql.name(name) for name in table.identity])


def position_type(table: Table) -> DataType:
    """Compared field by field, it orders one key's changes. Its last four fields name the record."""
    source = _struct_of(table, table.order_by) if table.order_by else "array<bigint>"
    return parse_type(
        f"struct<epoch:bigint,source:{source},time:timestamp,topic:string,partition:int,offset:bigint,batch:bigint>"
    )


def declared_columns(table: Table) -> dict[str, DataType]:
    return {name: column.data_type for name, column in table.columns.items()}


def row_columns(table: Table) -> dict[str, DataType]:
    """A published row. `_missing` lists the columns whose value no record has told."""
    own = {"_position": position_type(table), "_declaration": parse_type("string")}
    return declared_columns(table) | own | {"_missing": parse_type("array<string>")}


def change_columns(table: Table) -> dict[str, DataType]:
    """`_time` is when the change happened, `_emitted` when its connector sent it (microseconds)."""
    own = {"_op": "string", "_time": "timestamp", "_emitted": "bigint", "_snapshot": "string", "_has_key": "boolean"}
    old_key = _struct_of(table, table.identity) if table.identity else parse_type("boolean")
    return row_columns(table) | {name: parse_type(kind) for name, kind in own.items()} | {"_old_key": old_key}


def shaped(columns: dict[str, DataType], given: dict[str, str]) -> list[str]:
    """Select expressions for `columns`: those `given`, and NULL for the rest."""
    return [f"CAST({given.get(name, 'NULL')} AS {kind}) AS {sql.name(name)}" for name, kind in columns.items()]


def kept(columns: list[str]) -> dict[str, str]:
    return {name: sql.name(name) for name in columns}

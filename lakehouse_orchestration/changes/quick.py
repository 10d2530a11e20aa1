"""A decoder for ordinary records only: schemaless JSON whose values all have their usual spelling.

Its plan is a fraction of the full decoder's, to analyse and to run. It never judges: a record that it is not sure
of is marked UNUSUAL, and goes to the full decoder. On every other record the two must agree.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import debezium, json_text, numbers, schema, times, toast
from lakehouse_orchestration.changes.decode import FORMATS, MAX_FIELDS, TIMES, Stages, bound, placement
from lakehouse_orchestration.changes.envelope import Body
from lakehouse_orchestration.changes.value import OBJECT, matches
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.column import Column
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.types import INTEGER_DIGITS, TEMPORAL
from lakehouse_orchestration.sources.file_records import MAX_RECORD_BYTES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ROW = "map<string,string>"
_ENVELOPE = f"struct<op:string,before:{_ROW},after:{_ROW},source:{debezium.SOURCE_TYPE},ts_ms:bigint,ts_us:bigint>"
_END = "\u241e end"
_STRICT = "map('allowSingleQuotes', 'false', 'allowNonNumericNumbers', 'false')"
# A map of strings forgets how a value was written. These match the values for which that matters.
_NO_STRING, _STRING = r'[^"n]', '"'
_MAY_BE_ROUNDED = r"-?(?:[\d.]{16}|[\d.]*+[eE])"
_OUT_OF_RANGE = r"-?(?:[\d.]{39}|[\d.]*+[eE][+-]?\d{3}|[\d.]{19,}+[eE])"
_ODD_ESCAPE = r"\\u(?:[dD][89a-fA-F]|00[2-7])"
_DATE = r"\d{4}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?"


@dataclass(frozen=True)
class _Parsed(Body):
    is_envelope: bool = False

    def pick(self, path: str, kind: str = "string") -> str:
        if self.is_envelope or kind == OBJECT:
            return f"{self.variant}{path}"
        return f"try_cast({self.variant}[{sql.literal(path[1:])}] AS {kind})"


def suits(table: Table) -> bool:
    def is_simple(name: str, column: Column) -> bool:
        kind, field = column.data_type, table.field_of(name)
        is_encoded = column.source_scale is not None
        return not (
            kind.children
            or column.bits
            or column.format
            or column.timezone
            or (column.unit and kind.name not in TEMPORAL)
            or (is_encoded and (kind.name != "decimal" or (column.source_scale or 0) > kind.scale))
            or json.dumps(field)[1:-1] != field
            or (field == "payload" and "schema" in map(table.field_of, table.columns))
        )

    is_plain_json = table.source.encoding == "json" and not table.delete_when
    return is_plain_json and all(is_simple(name, column) for name, column in table.columns.items())


def _parsed(text: str, kind: str) -> str:
    """The parser ignores what follows a value, so one more must be found behind it."""
    return f"""from_json(concat('[', {text}, ',{{"op":"{_END}"}}]'), {sql.literal(f"array<{kind}>")}, {_STRICT})"""


def _is_whole(parsed: str) -> str:
    return f"size({parsed}) = 2 AND get({parsed}, 1)['op'] = '{_END}'"


def _converted(text: str, column: Column, table: Table) -> tuple[str, list[str]]:
    """The value, or NULL; and the ways of writing it in JSON that are left to the full decoder."""
    kind = column.data_type
    is_ambiguous = table.is_debezium and table.source.decimals == "precise"
    if column.source_scale is not None:
        digits = numbers.short_signed_digits(f"hex({numbers.base64_bytes(text)})")
        value = f"try_cast(concat({digits}, 'E-{column.source_scale}') AS {kind})"
        is_short = matches(text, r"[A-Za-z0-9+/]{2,11}={0,2}") + f" AND (length({text}) <= 8 OR endswith({text}, '='))"
        return f"if({is_short}, {value}, NULL)", [_NO_STRING]
    if kind.name in INTEGER_DIGITS:
        return f"try_cast({text} AS {kind})", [_STRING] if is_ambiguous else []
    if kind.name == "decimal":
        is_exact = matches(text, rf"-?\d{{1,38}}(?:\.\d{{0,{kind.scale}}})?")
        return f"if({is_exact}, try_cast({text} AS {kind}), NULL)", [_MAY_BE_ROUNDED]
    if kind.name in ("double", "float"):
        double = f"try_cast({text} AS double)"
        fits = matches(text, r"0(?:\.0)?|-?(?=[\d.]*[1-9])\d{1,15}(?:\.\d{1,20}(?:E-?\d\d?)?)?")
        if kind.name == "float":
            fits += f" AND {double} IN (double(float({double})), double(string(float({double}))))"
        return f"if({fits}, CAST({double} AS {kind}), NULL)", [_STRING, _OUT_OF_RANGE]
    if kind.name in TEMPORAL:
        return _temporal(text, column, table), []
    if kind.name == "binary":
        return numbers.base64_bytes(text), [_NO_STRING]
    return (f"try_cast({text} AS boolean)", []) if kind.name == "boolean" else (text, [_NO_STRING])


def _temporal(text: str, column: Column, table: Table) -> str:
    kind = column.type
    unit = column.unit or ("days" if kind == "date" and table.is_debezium else None)
    if unit:
        micros = (
            times.counted_micros(text, f"'{unit}'")
            if unit != "seconds"
            else f"try_multiply(try_cast({text} AS bigint), 1000000L)"
        )
    else:
        clock = {"date": "", "timestamp_ntz": _CLOCK, "timestamp": rf"{_CLOCK}(?:Z|[+-]\d\d:\d\d)?"}[kind]
        micros = f"if({matches(text, _DATE + clock)}, unix_micros(try_cast({text} AS timestamp)), NULL)"
    whole_days = f" AND {micros} % 86400000000L = 0" if kind == "date" and unit not in (None, "days") else ""
    in_range = f"{micros} >= {times.FIRST_MICROS}L AND {micros} <= {times.LAST_MICROS}L{whole_days}"
    return f"if({in_range}, CAST(timestamp_micros({micros}) AS {kind}), NULL)"


def decode(records: DataFrame, table: Table, *, declaration: str) -> DataFrame:
    """The full decoder's columns."""
    is_envelope = table.source.format == "debezium"
    body = _Parsed("_body", "", "NULL", is_envelope)
    envelope = FORMATS[table.source.format](table, body)
    fields = {name: sql.literal(table.field_of(name)) for name in table.columns}
    slots = {name: index for index, name in enumerate(table.columns)}
    is_delete = f"_op = '{schema.DELETE}'"
    texts = {name: f"_row[{field}]" for name, field in fields.items()}
    texts |= {
        name: f"if({is_delete} AND key IS NOT NULL, get(_key, 0), _row)[{fields[name]}]" for name in table.identity
    }
    missing = {
        name: _is_missing(f"_t{slots[name]}", name, table) for name in table.columns if name not in table.identity
    }
    missing = {name: test for name, test in missing.items() if test != "false"}
    converted = {name: _converted(f"_t{slots[name]}", column, table) for name, column in table.columns.items()}
    values = {name: f"_x{slot}" for name, slot in slots.items()}
    unusual = "|".join(
        f'{re.escape(table.field_of(name))}"\\s*+:\\s*+(?:{"|".join(ways)})'
        for name, (_, ways) in converted.items()
        if ways
    )
    # The parser turns a lone surrogate into a question mark, and would not find a name that is written in escapes.
    is_spelled_oddly = f"contains(_text, '\\\\u') AND _text RLIKE {sql.literal(_ODD_ESCAPE)}"
    is_usual = f"NOT ({is_spelled_oddly})" + (
        f""" AND NOT _text RLIKE {sql.literal(f'"(?:{unusual})')}""" if unusual else ""
    )
    declared = sql.literal([table.field_of(name) for name in table.columns])
    has_just_those = sql.all_of(
        [
            f"size(_row) = {len(set(fields.values()))}",
            *(f"map_contains_key(_row, {field})" for field in fields.values()),
        ]
    )
    undeclared = f"array_except(map_keys(_row), {declared})"
    if envelope.own_fields != "false":
        undeclared = f"filter({undeclared}, _name -> NOT {envelope.own_fields})"
    readable = f"if(size <= {MAX_RECORD_BYTES}, try_validate_utf8({json_text.payload('value')}), NULL)"
    stages: Stages = [
        {"_text": readable, "_is_tombstone": "_size IS NULL"} | TIMES,
        {"_parsed": _parsed("_text", _ENVELOPE if is_envelope else _ROW)},
        {"_body": "get(_parsed, 0)", "_is_read": f"_is_tombstone OR ({_is_whole('_parsed')} AND {is_usual})"},
        *envelope.stages,
        {"_key": f"if({is_delete}, {_parsed(json_text.key_text(), _ROW)}, NULL)"} if table.identity else {},
        {f"_t{slots[name]}": text for name, text in texts.items()}
        | {"_undeclared": f"if({has_just_those}, NULL, {undeclared})"},
        {
            values[name]: sql.case((missing.get(name, "false"), "NULL"), otherwise=value)
            for name, (value, _) in converted.items()
        },
    ]
    is_sure = _is_sure(table, envelope.problem, envelope.before, slots, missing, unusual)
    given = {
        name: value if name in table.identity else f"if({schema.IS_UPSERT}, {value}, NULL)"
        for name, value in values.items()
    }
    if missing:
        listed = ", ".join(f"if({test}, {sql.literal(name)}, NULL)" for name, test in missing.items())
        given["_missing"] = (
            f"if({schema.IS_UPSERT} AND {sql.any_of(missing.values())}, array_compact(array({listed})), NULL)"
        )
    given |= placement(table, envelope, [values[name] for name in table.order_by], declaration)
    given |= {
        "_op": f"if({is_sure}, _op, '{schema.UNUSUAL}')",
        "_has_key": f"_op IN ('{schema.UPSERT}', '{schema.DELETE}')",
    }
    return bound(records, stages).selectExpr(
        *schema.shaped(schema.change_columns(table), given),
        "string(NULL) AS _problem",
        "true AS _is_placed",
        f"if({schema.IS_UPSERT} AND size(_undeclared) > 0, _undeclared, NULL) AS _undeclared",
        "false AS _has_schema",
        "false AS _vacates",
    )


def _is_missing(text: str, name: str, table: Table) -> str:
    forms = (
        toast.placeholders(table.source.unavailable_value, table.columns[name].data_type) if table.is_debezium else []
    )
    is_absent = f"NOT map_contains_key(_row, {sql.literal(table.field_of(name))})"
    return sql.any_of(
        [
            f"coalesce({text} IN ({sql.literals(forms)}), false)" if forms else "false",
            is_absent if table.updates == "partial" else "false",
        ]
    )


def _is_sure(
    table: Table, problem: str, before: str, slots: dict[str, int], missing: dict[str, str], unusual: str
) -> str:
    def fits(name: str) -> str:
        column, slot = table.columns[name], slots[name]
        if name in table.identity or name in table.order_by:
            return f"_x{slot} IS NOT NULL"
        is_null = f"_t{slot} IS NULL"
        if column.default is not None or column.renamed_from:
            is_null += f" AND map_contains_key(_row, {sql.literal(table.field_of(name))})"
        return sql.any_of([f"_x{slot} IS NOT NULL", is_null, missing.get(name, "false")])

    placed = [fits(name) for name in (*table.identity, *table.order_by)]
    # Each of these is a sign of something that only the full decoder knows: a schema, a rename, a clash of case.
    odd_names = [table.field_of(name).lower() for name in table.columns]
    odd_names += [
        "payload",
        "schema",
        *(each.renamed_from.lower() for each in table.columns.values() if each.renamed_from),
    ]
    lowered = "split(lower(array_join(_undeclared, char(0))), char(0))"
    others = (
        "size(_undeclared) = 0"
        if table.new_columns == "quarantine"
        else f"NOT arrays_overlap({lowered}, {sql.literal(odd_names)})"
    )
    is_row = [
        f"_undeclared IS NULL OR (size(_row) <= {MAX_FIELDS} AND "
        f"size(array_distinct(map_keys(_row))) = size(_row) AND {others})"
    ]
    if table.key and table.is_debezium:
        is_row.append("NOT coalesce(array_contains(headers.key, '__debezium.oldkey'), false)")
    if table.key and table.source.format == "debezium":
        is_row += [
            f"{before} IS NULL OR {before}[{sql.literal(table.field_of(name))}] = _t{slots[name]}" for name in table.key
        ]
    is_key = "true"
    if table.identity:
        odd_key = sql.literal(f'{_ODD_ESCAPE}|"(?:{unusual})' if unusual else _ODD_ESCAPE)
        is_key = (
            f"key IS NULL OR ({_is_whole('_key')} AND size(get(_key, 0)) = {len(table.identity)} "
            f"AND startswith(string(key), '{{') AND NOT string(key) RLIKE {odd_key})"
        )
    by_operation = sql.case(
        (schema.IS_UPSERT, sql.all_of([*is_row, *map(fits, table.columns)])),
        (f"_op = '{schema.DELETE}'", sql.all_of([is_key, *placed])),
        otherwise="_is_tombstone",
    )
    return f"coalesce(_is_read AND {problem} IS NULL AND {by_operation}, false)"

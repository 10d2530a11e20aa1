"""A single value to its declared type: NULL where it does not fit, and the reason why."""

from lakehouse_orchestration.changes import numbers, times
from lakehouse_orchestration.changes.value import Value, let, pick
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.types import INTEGER_DIGITS, TEMPORAL, DataType

NUMERIC = (*INTEGER_DIGITS, "decimal", "float", "double")


def prepared(value: Value, target: DataType) -> str:
    """The first of two steps. It is separate so that `converted` can use its result many times."""
    return numbers.number_text(value) if target.name in NUMERIC else value.text


def converted(text: str, value: Value, target: DataType) -> str:
    if target.name in NUMERIC:
        result = numbers.to_number(text, target, value)
    elif target.name in TEMPORAL:
        result = times.to_temporal(value, target)
    elif target.name == "boolean":
        result = f"try_cast({text} AS boolean)"
    elif target.name == "binary":
        # A schema that says `string` may mean hex, which is base64 too.
        is_bytes = f"coalesce({pick(value.schema, '$.type')} = 'bytes', true)"
        result = f"if({value.is_string} AND {is_bytes}, {numbers.base64_bytes(text)}, NULL)"
    else:
        result = sql.case(
            (numbers.is_encoded_decimal(value), let("_number", numbers.decoded_decimal(value), numbers.plain_decimal)),
            (numbers.is_bits(value), numbers.bit_string(value)),
            *times.text_branches(value),
            (value.was_rounded, "NULL"),
            otherwise=text,
        )
    return f"if({value.text} IS NULL, NULL, {result})"


def complaint(value: Value, target: DataType, path: str) -> str:
    """Why a value did not convert: a reason that groups records, a line break, and the value."""
    source = value.source
    advice: list[tuple[str, str]] = []
    if target.name in TEMPORAL:
        advice = [
            (times.lacks_unit(value, target), "a number needs the column's 'unit': seconds, millis, micros or nanos"),
            (times.is_infinite(value), "to store infinity as the year 1 or 9999, add 'infinity: clamp'"),
            (f"NOT {value.text} RLIKE '^-?[0-9]{{4}}'", "give the column's 'format', such as dd/MM/yyyy or MM/dd/yyyy"),
        ]
    elif target.name in NUMERIC and source.encoding == "csv":
        advice = [(f"{value.text} RLIKE '[0-9][, ][0-9]'", "set source.csv.decimal_mark to ',' or '.'")]
    elif target.name in NUMERIC and source.format != "plain" and source.decimals == "precise":
        fix = (
            "check source.decimals" if value.wire.source_scale is not None else "set source.decimals, or 'source_scale'"
        )
        advice = [(f"{value.has_no_schema} AND {value.is_string}", f"the value is a string; {fix}")]
    reason = f"{path} does not fit {target}" + (f", counted in {value.wire.unit}" if value.wire.unit else "")
    explained = sql.case(
        *((condition, sql.literal(f"{reason}: {text}")) for condition, text in advice), otherwise=sql.literal(reason)
    )
    return f"concat({explained}, '\\n', left({value.text}, 200))"

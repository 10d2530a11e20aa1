"""The one place where names and values become SQL text."""

import datetime
import decimal
from collections.abc import Iterable

from lakehouse_orchestration.storage.object_path import Location


def name(identifier: str) -> str:
    return "`" + identifier.replace("`", "``") + "`"


def names(identifiers: Iterable[str], prefix: str = "") -> str:
    return ", ".join(prefix + name(identifier) for identifier in identifiers)


def literal(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool() | int():
            return str(value)
        case float():
            return f"double('{value}')"
        case decimal.Decimal():
            return f"{value:f}BD"
        case bytes() | bytearray():
            return f"X'{value.hex()}'"
        case datetime.datetime():
            return f"{'TIMESTAMP' if value.tzinfo else 'TIMESTAMP_NTZ'} '{value.isoformat()}'"
        case datetime.date():
            return f"DATE '{value.isoformat()}'"
        case list() | tuple():
            return f"array({literals(value)})"
    escaped = str(value).replace("\\", "\\\\").replace("'", "\\'")
    # Spark's parser would fill in ${name} even inside a string.
    return "'" + escaped.replace("${", "$\\u007B") + "'"


def literals(values: Iterable[object]) -> str:
    return ", ".join(literal(value) for value in values)


def enclosed(expression: str) -> str:
    """A user's expression as one operand. The line break ends a trailing comment."""
    return f"({expression}\n)"


def delta(path: Location) -> str:
    return f"delta.{name(str(path))}"


def any_of(conditions: Iterable[str]) -> str:
    kept = [f"({condition})" for condition in conditions if condition != "false"]
    return f"({' OR '.join(kept)})" if kept else "false"


def all_of(conditions: Iterable[str]) -> str:
    kept = [f"({condition})" for condition in conditions]
    return "false" if "(false)" in kept else f"({' AND '.join(kept) or 'true'})"

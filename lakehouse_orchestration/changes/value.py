"""One JSON value on its way to a column, as SQL expressions.

Records are parsed to Spark's VARIANT, which keeps numbers exact and tells an absent field from a null.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.column import Wire
from lakehouse_orchestration.project.source import Source

OBJECT = "map<string,variant>"
_END = "\u241e end"
# VARIANT reads these as doubles: over 38 digits, or an exponent with more digits than a double holds.
_INEXACT_NUMBER = r"[:,\[]\s*+-?(?:\d{39}|[\d.]{40}|[\d.]{19,39}+[eE]|[\d.]{1,39}+[eE][+-]?\d{3})[\d.eE+-]*+\s*+[,}\]]"


def parse(text: str) -> str:
    """A VARIANT array whose first item is the JSON in `text`. Test it with `is_whole`."""
    # Spark stops reading after the first value, so text behind it shows only when something must follow.
    return f"""try_parse_json(concat('[', {text}, ',"{_END}"]'))"""


def is_whole(parsed: str) -> str:
    return f"({pick(parsed, '$[1]')} <=> '{_END}')"


def pick(variant: str, path: str, kind: str = "string") -> str:
    return "NULL" if variant == "NULL" else f"try_variant_get({variant}, {sql.literal(path)}, '{kind}')"


def let(name: str, value: str, body: Callable[[str], str]) -> str:
    """Compute `value` once, and use it in `body`."""
    return body(value) if value == "NULL" else f"transform(array({value}), {name} -> {body(name)})[0]"


def matches(text: str, pattern: str) -> str:
    return f"({text} RLIKE {sql.literal(f'^(?:{pattern})' + chr(92) + 'z')})"


def text_of(variant: str, source: Source) -> str:
    """A string's characters, or the JSON of anything else. SQL's NULL for null."""
    text = f"try_cast({variant} AS string)"
    if source.encoding != "csv":
        return text
    return f"if(trim({text}) IN ({sql.literals(['', *source.csv.null_values])}), NULL, {text})"


@dataclass(frozen=True)
class Value:
    """`schema` is the value's Kafka Connect schema: the text `NULL` in a plan for records that carry none."""

    variant: str
    text: str
    schema: str
    wire: Wire
    source: Source

    @property
    def is_string(self) -> str:
        return f"(try_cast({self.variant} AS binary) IS NOT NULL)"

    @property
    def logical_type(self) -> str:
        return f"substring_index({pick(self.schema, '$.name')}, '.', -1)"

    def is_logical(self, *names: str) -> str:
        if self.schema == "NULL":
            return "false"
        return f"coalesce({self.logical_type} IN ({sql.literals(names)}), false)"

    @property
    def has_no_schema(self) -> str:
        return "true" if self.schema == "NULL" else f"{self.schema} IS NULL"

    @property
    def was_rounded(self) -> str:
        """Whether parsing lost digits. `_text` is the whole record."""
        is_double = f"contains(schema_of_variant({self.variant}), 'DOUBLE')"
        return f"(NOT {self.is_string} AND {is_double} AND _text RLIKE {sql.literal(_INEXACT_NUMBER)})"

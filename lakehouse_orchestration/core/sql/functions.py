"""The SQL functions of the subset, by the name that Spark gives them."""

from __future__ import annotations

import datetime
import hashlib
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.types import TEMPORAL
from lakehouse_orchestration.core.sql import operators
from lakehouse_orchestration.core.sql.expression import (
    BOOLEAN,
    DATE,
    INT,
    STRING,
    TIMESTAMP,
    VOID,
    Expression,
    NeedsSpark,
    by_value,
    call,
    cast,
    literal,
)

# The part of a regular expression that means the same to Java and to Python: no flags, lookaround or nested classes.
_PLAIN_PATTERN = re.compile(
    r"(?:(?:\\[dDwWsS]|\\[^A-Za-z0-9]|\[\^?(?:\\[dws]|\\[^A-Za-z0-9]|[^\[\]\\&])+\]|[^\\\[\]{}()*+?|^$]|\))"
    r"(?:(?:[*+?]|\{\d{1,3}(?:,\d{0,3})?\})\??)?|\((?:\?:)?|[|^$])*+"
)
_LINE_ENDS = "\n\r\x85\u2028\u2029"


def text(value: Expression) -> Expression:
    if value.kind not in (STRING, VOID):
        raise NeedsSpark(f"{value.kind} as a string")
    return cast(value, STRING)


def given(value: Expression, kind: type) -> Any:
    if not value.constant or type(value.constant[0]) is not kind:
        raise NeedsSpark(f"an argument that is no literal {kind.__name__}")
    return value.constant[0]


def java_pattern(pattern: str) -> re.Pattern[str]:
    if not _PLAIN_PATTERN.fullmatch(pattern):
        raise NeedsSpark(f"the regular expression {pattern}")
    own = {".": f"[^{_LINE_ENDS}]", "$": f"(?=(?:\r\n|(?<!\r)\n|[{_LINE_ENDS[1:]}])?\\Z)"}
    respelled = re.sub(r"\\.|\[(?:\\.|[^\]])+\]|[.$]", lambda found: own.get(found[0], found[0]), pattern)
    try:
        return re.compile(respelled, re.A)
    except re.error:
        raise NeedsSpark(f"the regular expression {pattern}") from None


def rlike(value: Expression, pattern: Expression) -> Expression:
    search = java_pattern(given(pattern, str)).search
    return by_value(BOOLEAN, lambda own: bool(search(own)), text(value))


def like(value: Expression, pattern: Expression) -> Expression:
    if "\\" in (written := given(pattern, str)):
        raise NeedsSpark("an escape in a LIKE pattern")
    return call(BOOLEAN, lambda values: pc.match_like(values, written), text(value))


def _substring(value: Expression, start: Expression, length: Expression | None = None) -> Expression:
    first, count = given(start, int), 2**31 if length is None else given(length, int)

    def cut(own: str) -> str:
        begin = first - 1 if first > 0 else len(own) + first if first else 0
        return own[max(begin, 0) : max(begin + count, 0)]

    return by_value(STRING, cut, text(value))


def _right(value: Expression, length: Expression) -> Expression:
    count = given(length, int)
    return by_value(STRING, lambda own: own[-count:] if count > 0 else "", text(value))


def _split_part(value: Expression, delimiter: Expression, number: Expression) -> Expression:
    mark, place = given(delimiter, str), given(number, int)
    if not mark or not place:
        raise NeedsSpark("split_part with an empty delimiter, or for part 0")
    index = place - (place > 0)
    return by_value(
        STRING,
        lambda own: "".join(own.split(mark)[index:][:1]) if own.count(mark) + 1 >= abs(place) else "",
        text(value),
    )


def _sha2(value: Expression, bits: Expression) -> Expression:
    if given(bits, int) not in (224, 256, 384, 512):
        raise NeedsSpark("sha2 of that length")
    return by_value(STRING, lambda own: hashlib.new(f"sha{given(bits, int)}", own.encode()).hexdigest(), text(value))


def _size(value: Expression) -> Expression:
    if value.kind.name not in ("array", "map"):
        raise NeedsSpark(f"the size of {value.kind}")
    return call(INT, lambda values: pc.list_value_length(values), value)


def _time(value: Expression) -> Expression:
    if value.kind.name not in TEMPORAL:
        raise NeedsSpark(f"{value.kind} as a time")
    return value


def _part_of_time(name: str) -> Callable[[Expression], Expression]:
    return lambda value: call(
        INT, lambda times: getattr(pc, name)(times).cast(pa.int32()), cast(_time(value), TIMESTAMP)
    )


def _of_texts(kind: Any, function: Callable[..., Any], count: int = 1) -> Callable[..., Expression]:
    def build(*values: Expression) -> Expression:
        if len(values) != count:
            raise NeedsSpark("a function with that many arguments")
        return by_value(kind, function, *map(text, values))

    return build


def now() -> Expression:
    clock = datetime.datetime.now
    return Expression(TIMESTAMP, lambda rows: literal(clock(datetime.UTC), TIMESTAMP)(rows))


def _nullif(value: Expression, other: Expression) -> Expression:
    return operators.case([operators.compare(pc.equal, value, other)], [literal(None, VOID), value])


FUNCTIONS: dict[str, Callable[..., Expression]] = {
    "abs": lambda value: operators.signed("abs", value),
    "coalesce": lambda first, *others: operators.coalesce(first, *others),
    "concat": lambda first, *others: call(
        STRING, pc.binary_join_element_wise, *map(text, (first, *others)), literal("", STRING)
    ),
    "contains": _of_texts(BOOLEAN, str.__contains__, 2),
    "current_date": lambda: cast(now(), DATE),
    "current_timestamp": now,
    "endswith": _of_texts(BOOLEAN, str.endswith, 2),
    "if": lambda test, then, otherwise: operators.case([test], [then, otherwise]),
    "left": lambda value, length: _substring(value, literal(1, INT), length),
    "length": lambda value: call(INT, pc.utf8_length, text(value)),
    "lower": _of_texts(STRING, str.lower),
    "ltrim": _of_texts(STRING, lambda own: own.lstrip(" ")),
    "md5": _of_texts(STRING, lambda own: hashlib.md5(own.encode(), usedforsecurity=False).hexdigest()),
    "now": now,
    "nullif": _nullif,
    "nvl": lambda value, other: operators.coalesce(value, other),
    "replace": _of_texts(STRING, lambda own, old, new: own.replace(old, new) if old else own, 3),
    "right": _right,
    "rtrim": _of_texts(STRING, lambda own: own.rstrip(" ")),
    "sha2": _sha2,
    "size": _size,
    "split_part": _split_part,
    "startswith": _of_texts(BOOLEAN, str.startswith, 2),
    "substr": _substring,
    "substring": _substring,
    "to_date": lambda value: cast(_time(value), DATE),
    "trim": _of_texts(STRING, lambda own: own.strip(" ")),
    "upper": _of_texts(STRING, str.upper),
    **{name: _part_of_time(name) for name in ("year", "month", "day", "hour", "minute")},
}

"""Column types: Spark SQL's spelling, parsed without a JVM."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from functools import cache

MAX_TYPE_DEPTH = 12
INTEGER_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 19}
TEMPORAL = ("date", "timestamp", "timestamp_ntz")
_SCALARS = (*INTEGER_DIGITS, *TEMPORAL, "string", "boolean", "binary", "float", "double", "variant")
_ALIASES = {
    "byte": "tinyint",
    "short": "smallint",
    "integer": "int",
    "long": "bigint",
    "real": "float",
    "numeric": "decimal",
    "dec": "decimal",
    "timestamp_ltz": "timestamp",
}
_FOREIGN = {
    "text": "string",
    "varchar": "string",
    "char": "string",
    "uuid": "string",
    "json": "string",
    "jsonb": "string",
    "time": "string",
    "bytea": "binary",
    "datetime": "timestamp_ntz",
    "timestamptz": "timestamp",
}
_TOKEN = re.compile(r"`(?:[^`]|``)+`|\w+|\S")


@dataclass(frozen=True)
class DataType:
    """A type. An array's child is `element`; a map's are `key` and `value`."""

    name: str
    precision: int = 0
    scale: int = 0
    children: tuple[tuple[str, DataType], ...] = ()

    def __str__(self) -> str:
        if self.name == "decimal":
            return f"decimal({self.precision},{self.scale})"
        if self.name == "struct":
            fields = (f"{_field_name(name)}:{child}" for name, child in self.children)
            return f"struct<{','.join(fields)}>"
        if self.children:
            return f"{self.name}<{','.join(str(child) for _, child in self.children)}>"
        return self.name

    @property
    def item(self) -> DataType:
        """The type of an array's elements or of a map's values."""
        return self.children[-1][1]

    @property
    def is_nested(self) -> bool:
        return bool(self.children) or self.name == "variant"

    def contains(self, name: str) -> bool:
        return self.name == name or any(child.contains(name) for _, child in self.children)


def _field_name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"`{name.replace('`', '``')}`"


@cache
def parse_type(text: str) -> DataType:
    """Raises ValueError, with the fix, for what is no column type."""
    tokens = _TOKEN.findall(text)[::-1]
    parsed = _parse(tokens, depth=1)
    if tokens:
        raise ValueError(f"unexpected '{tokens[-1]}' after the type {parsed}")
    return parsed


def _take(tokens: list[str], expected: str | None = None) -> str:
    if not tokens:
        raise ValueError('the type ends too early; inside { } a type with a comma needs quotes: "decimal(12,2)"')
    if expected and tokens[-1] != expected:
        raise ValueError(f"expected '{expected}' in the type, found '{tokens[-1]}'")
    return tokens.pop()


def _skip(tokens: list[str], token: str) -> bool:
    return tokens[-1:] == [token] and bool(tokens.pop())


def _parse(tokens: list[str], depth: int) -> DataType:
    if depth > MAX_TYPE_DEPTH:
        raise ValueError(f"a type may nest {MAX_TYPE_DEPTH} levels; declare the deeper part as string")
    word = _take(tokens).lower()
    name = _ALIASES.get(word, word)
    if name in _SCALARS:
        return DataType(name)
    if name == "decimal":
        return _parse_decimal(tokens)
    if name not in ("array", "map", "struct"):
        nearest = _FOREIGN.get(name) or next(iter(difflib.get_close_matches(name, (*_SCALARS, "decimal"))), None)
        advice = f"use {nearest}" if nearest else f"use {', '.join(_SCALARS)}, decimal, array, map or struct"
        raise ValueError(f"unknown type '{word}'; {advice}")
    _take(tokens, "<")
    children: list[tuple[str, DataType]] = []
    if name == "array":
        children.append(("element", _parse(tokens, depth + 1)))
    elif name == "map":
        children.append(("key", _parse(tokens, depth + 1)))
        if children[0][1].name not in ("string", *INTEGER_DIGITS):
            raise ValueError("a map's keys must be strings or integers")
        _take(tokens, ",")
        children.append(("value", _parse(tokens, depth + 1)))
    else:
        while not children or _skip(tokens, ","):
            field = _take(tokens)
            field = field[1:-1].replace("``", "`") if field.startswith("`") else field
            if field.lower() in (earlier.lower() for earlier, _ in children):
                raise ValueError(f"the field '{field}' is there twice; Delta ignores case in names")
            _skip(tokens, ":")
            children.append((field, _parse(tokens, depth + 1)))
    _take(tokens, ">")
    return DataType(name, children=tuple(children))


def _parse_decimal(tokens: list[str]) -> DataType:
    if not _skip(tokens, "("):
        raise ValueError('a decimal needs its precision and scale, such as "decimal(12,2)"')
    precision = _take(tokens)
    scale = _take(tokens) if _skip(tokens, ",") else "0"
    _take(tokens, ")")
    if not (precision.isdecimal() and scale.isdecimal() and max(1, int(scale)) <= int(precision) <= 38):
        raise ValueError("a decimal's precision is 1 to 38, and its scale at most the precision")
    return DataType("decimal", int(precision), int(scale))


def narrowing(old: DataType, new: DataType, path: str) -> str | None:
    """Describe the first place where `new` cannot hold every value of `old`, if there is one."""
    if old.name == new.name and old.children:
        new_children = dict(new.children)
        for name, child in old.children:
            inner = f"{path}.{name}" if old.name == "struct" else f"{path}[]"
            if name not in new_children:
                return f"{inner} was removed"
            if found := narrowing(child, new_children[name], inner):
                return found
        return None
    return None if old == new or _widens(old, new) else f"{path} changed from {old} to {new}"


def _widens(old: DataType, new: DataType) -> bool:
    digits = INTEGER_DIGITS.get(old.name)
    if new.name == "decimal" and (digits or old.name == "decimal"):
        whole_digits = digits or old.precision - old.scale
        return new.scale >= old.scale and new.precision - new.scale >= whole_digits
    if digits:
        return INTEGER_DIGITS.get(new.name, 0) > digits or (new.name == "double" and old.name != "bigint")
    return (old.name, new.name) in (("float", "double"), ("date", "timestamp_ntz"))


def widest(one: DataType, other: DataType) -> DataType | None:
    """A type that holds every value of both, if there is one. A struct has the fields of `one` first."""
    if one.name == other.name and one.children:
        own, others = dict(one.children), dict(other.children)
        children = [(name, widest(child, others.get(name, child))) for name, child in one.children]
        children += [each for each in other.children if each[0].lower() not in map(str.lower, own)]
        known = tuple((name, child) for name, child in children if child)
        return DataType(one.name, children=known) if len(known) == len(children) else None
    if one.name == other.name == "decimal":
        scale = max(one.scale, other.scale)
        precision = scale + max(one.precision - one.scale, other.precision - other.scale)
        return DataType("decimal", precision, scale) if precision <= 38 else None
    return one if one == other or _widens(other, one) else other if _widens(one, other) else None

"""Compares the shape of a stored table with a new one. Needs no JVM."""

from __future__ import annotations

from typing import Any

from lakehouse_orchestration.config.types import narrowing, parse_type

Shape = dict[str, Any]
# A change to one of these gives the stored rows another meaning.
_FIXED = ("format", "encoding", "table", "order", "delete_when", "updates", "transform")
_KEY_LISTS = ("key", "unique_by", "order_by")


def renames(old: Shape, new: Shape) -> dict[str, str]:
    """New names by old."""
    return {
        column["renamed_from"]: name
        for name, column in new["columns"].items()
        if name not in old["columns"] and column.get("renamed_from") in old["columns"]
    }


def needs_rebuild(old: Shape, new: Shape) -> list[str]:
    """The reasons why the stored rows cannot be carried over."""
    renamed = renames(old, new)
    reasons = [f"'{key}' has changed" for key in _FIXED if old.get(key) != new.get(key)]
    for key in _KEY_LISTS:
        if [renamed.get(name, name) for name in old.get(key, [])] != new.get(key, []):
            reasons.append(f"'{key}' has changed")
    for name, column in old["columns"].items():
        now = new["columns"].get(renamed.get(name, name))
        if now is None:
            reasons.append(f"{name} was removed (for a rename, give the new column 'renamed_from: {name}')")
        elif lost := narrowing(parse_type(column["type"]), parse_type(now["type"]), name):
            reasons.append(lost)
    return reasons


def read_differently(old: Shape, new: Shape) -> list[str]:
    """The columns in which one record may give another value than it did."""
    if any(old.get(key) != new.get(key) for key in ("decimals", "binary", "csv", "unavailable_value")):
        return list(new["columns"])
    return [name for name, column in new["columns"].items() if old["columns"].get(name) != column]

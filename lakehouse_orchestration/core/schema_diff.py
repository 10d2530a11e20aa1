"""What differs between two schemas of a source table's rows, and whether a column can hold a source type."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lakehouse_orchestration.config.source import Source
from lakehouse_orchestration.config.types import INTEGER_DIGITS, TEMPORAL, DataType, narrowing, parse_type
from lakehouse_orchestration.core.inference import STRING, Sample, guess_fields


def exact_types(fields: list[Any], source: Source) -> dict[str, DataType]:
    """For each of a Connect struct's fields, a type that holds all its values. Where in doubt, that is text."""
    guesses = guess_fields([Sample({}, fields)], source)
    return {name: _as_text(each.type) if each.doubt else each.type for name, each in guesses.items() if name}


def _as_text(kind: DataType) -> DataType:
    if not kind.children:
        return STRING if kind.name == "decimal" else kind
    return DataType(kind.name, children=tuple((name, _as_text(child)) for name, child in kind.children))


def can_hold(declared: DataType, written: DataType, *, has_unit: bool = False) -> bool:
    if declared.name in ("string", "variant") or (declared.name in TEMPORAL and written.name in (*TEMPORAL, "string")):
        return not (declared.name == "date" and written.name.startswith("timestamp"))
    if declared.name in TEMPORAL:
        return has_unit and written.name in INTEGER_DIGITS
    if declared.name == written.name and declared.children:
        others = dict(written.children)
        return all(can_hold(child, others[name], has_unit=True) for name, child in declared.children if name in others)
    return (written.name == "boolean" and declared.name in INTEGER_DIGITS) or narrowing(written, declared, "") is None


@dataclass(frozen=True)
class SchemaDiff:
    """By field. After a change that is no widening, the source may hold other values than it has sent."""

    added: dict[str, DataType]
    lost: list[str]
    widened: dict[str, tuple[DataType, DataType]]
    retyped: dict[str, tuple[DataType, DataType]]

    @staticmethod
    def between(old: Mapping[str, str], new: Mapping[str, DataType]) -> SchemaDiff:
        pairs = {
            name: (parse_type(old[name]), kind) for name, kind in new.items() if old.get(name, str(kind)) != str(kind)
        }
        widened = {name: pair for name, pair in pairs.items() if _is_wider(*pair)}
        return SchemaDiff(
            {name: kind for name, kind in new.items() if name not in old},
            [name for name in old if name not in new],
            widened,
            {name: pair for name, pair in pairs.items() if name not in widened},
        )

    def described(self) -> list[str]:
        return [
            *(f"{name} {kind} is new" for name, kind in self.added.items()),
            *(f"{name} is gone" for name in self.lost),
            *(f"{name} changed from {old} to {new}" for name, (old, new) in (self.widened | self.retyped).items()),
        ]


def _is_wider(old: DataType, new: DataType) -> bool:
    # MySQL's BOOLEAN is an integer in a snapshot, and a boolean in the binlog.
    return narrowing(old, new, "") is None or {old.name, new.name} == {"boolean", "smallint"}

"""Many JSON objects, read one field at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from lakehouse_orchestration.core.comparison import Mask
from lakehouse_orchestration.core.json_values import ABSENT, NOTHING, Fraction, sorted_names

Shape = tuple[tuple[str, "Shape | None"], ...]
_NO_FIELDS: dict[str, Any] = {}


@lru_cache(256)
def struct_type(shape: Shape) -> Any:
    """Objects with exactly these fields parse into it in half the time that a dict takes."""
    fields = [(f"f{number}", struct_type(inner) | None if inner else Any) for number, (_, inner) in enumerate(shape)]
    names = {f"f{number}": name for number, (name, _) in enumerate(shape)}
    return msgspec.defstruct("Object", fields, rename=names, forbid_unknown_fields=True, gc=False)


@lru_cache(256)
def struct_decoder(shape: Shape) -> Any:
    return msgspec.json.Decoder(struct_type(shape), float_hook=Fraction)


class Objects:
    """The values are dicts, or all of one `struct_type`. A value that is no object has no fields."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self._kinds = values, set(map(type, values))
        self._struct: Any = next((kind for kind in self._kinds if issubclass(kind, msgspec.Struct)), None)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    @cached_property
    def is_object(self) -> Mask:
        kind: Any = self._struct or dict
        if self._kinds == {kind} or kind not in self._kinds:
            return np.full(len(self), kind in self._kinds)
        return np.array([type(value) is kind for value in self._values], bool)

    @cached_property
    def _filled(self) -> Sequence[Any]:
        kind: Any = self._struct or dict
        if self._kinds == {kind}:
            return self._values
        empty = kind(*[ABSENT] * len(kind.__struct_fields__)) if self._struct else _NO_FIELDS
        return [value if type(value) is kind else empty for value in self._values]

    def __getitem__(self, name: str) -> list[Any]:
        """ABSENT for each value that lacks the field."""
        if self._struct and name in self._struct.__struct_encode_fields__:
            return list(map(attrgetter(f"f{self._struct.__struct_encode_fields__.index(name)}"), self._filled))
        if self._struct or self._kinds <= NOTHING:
            return [ABSENT] * len(self)
        return list(map(dict.get, self._filled, repeat(name), repeat(ABSENT)))

    def has(self, name: str) -> Mask:
        return np.array([value is not ABSENT for value in self[name]], bool)

    def first_of(self, names: Sequence[str]) -> list[Any]:
        found = self[names[0]]
        for name in names[1:]:
            found = [other if own is ABSENT else own for own, other in zip(found, self[name], strict=True)]
        return found

    def other_names(self, known: Collection[str]) -> dict[int, list[str]]:
        """For each value that has fields besides the known ones, their names."""
        if self._struct:
            others = sorted_names(set(self._struct.__struct_encode_fields__).difference(known))
            return dict.fromkeys(np.flatnonzero(self.is_object).tolist(), others) if others else {}
        wanted = frozenset(known)
        lacking = np.flatnonzero(~np.fromiter(map(wanted.issuperset, self._filled), bool, len(self))).tolist()
        return {index: sorted_names(self._filled[index].keys() - wanted) for index in lacking}

    def field_count(self, index: int) -> int:
        return len(self._struct.__struct_fields__ if self._struct else self._filled[index])

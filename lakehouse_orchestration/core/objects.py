"""Many JSON objects, read one field at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from lakehouse_orchestration.core.comparison import Mask
from lakehouse_orchestration.core.json_values import ABSENT, sorted_names
from lakehouse_orchestration.core.value_columns import Structs, absent_among, chosen, kinds_of, nothing

_NO_FIELDS: dict[str, Any] = {}


class Objects:
    """A value that is no object has no fields."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self._kinds = values, kinds_of(values)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    @cached_property
    def is_object(self) -> Mask:
        if self._kinds == {dict} or dict not in self._kinds:
            return np.full(len(self), dict in self._kinds)
        if isinstance(self._values, Structs):
            return self._values.has_value
        return np.array([type(value) is dict for value in self._values], bool)

    @cached_property
    def _filled(self) -> Sequence[Any]:
        if self._kinds == {dict}:
            return self._values
        return [value if type(value) is dict else _NO_FIELDS for value in self._values]

    def __getitem__(self, name: str) -> Sequence[Any]:
        """ABSENT for each value that lacks the field."""
        if isinstance(self._values, Structs) and name in self._values.fields:
            return self._values.fields[name]
        if isinstance(self._values, Structs) or dict not in self._kinds:
            return nothing(len(self), is_absent=True)
        return list(map(dict.get, self._filled, repeat(name), repeat(ABSENT)))

    def has(self, name: str) -> Mask:
        return ~absent_among(self[name])

    def first_of(self, names: Sequence[str]) -> Sequence[Any]:
        found = self[names[0]]
        for name in names[1:]:
            found = chosen(absent_among(found), self[name], found)
        return found

    def other_names(self, known: Collection[str]) -> dict[int, list[str]]:
        """For each value that has fields besides the known ones, their names."""
        if isinstance(self._values, Structs):
            others = sorted_names(set(self._values.fields).difference(known))
            return dict.fromkeys(np.flatnonzero(self.is_object).tolist(), others) if others else {}
        wanted = frozenset(known)
        lacking = np.flatnonzero(~np.fromiter(map(wanted.issuperset, self._filled), bool, len(self))).tolist()
        return {index: sorted_names(self._filled[index].keys() - wanted) for index in lacking}

    def field_count(self, index: int) -> int:
        return len(self._values.fields if isinstance(self._values, Structs) else self._filled[index])

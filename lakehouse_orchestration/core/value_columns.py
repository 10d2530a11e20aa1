"""Many records' values of one field, kept in Arrow for as long as nobody asks for them as Python objects.

Each class here equals the list that parsing the records one by one would give, and stands wherever such a list does.
"""

from __future__ import annotations

import abc
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.comparison import Indexes, Mask, is_set, taken
from lakehouse_orchestration.core.json_values import ABSENT, NOTHING, Fraction, parse_each


class ValueColumn(Sequence[Any]):
    """Where `has_value` is false, the value is ABSENT if `is_absent` says so, and else None."""

    def __init__(self, kind: type, has_value: Mask, is_absent: Mask | None = None) -> None:
        self.kind, self.has_value = kind, has_value
        self.is_absent = np.zeros(len(has_value), bool) if is_absent is None else is_absent

    @abc.abstractmethod
    def _values(self) -> list[Any]:
        """With None where there is no value."""

    @cached_property
    def _listed(self) -> list[Any]:
        values = self._values()
        for index in np.flatnonzero(self.is_absent).tolist():
            values[index] = ABSENT
        return values

    def __len__(self) -> int:
        return len(self.has_value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._listed)

    def __getitem__(self, index: Any) -> Any:
        return self._listed[index]


class Scalars(ValueColumn):
    """Values of one `kind`. Those of the kind Fraction are any numbers, and `array` has their JSON texts."""

    def __init__(self, kind: type, array: pa.Array, is_absent: Mask | None = None) -> None:
        super().__init__(kind, is_set(array), is_absent)
        self.array = array

    def _values(self) -> list[Any]:
        if not self.has_value.any():
            return [None] * len(self)
        if self.kind is Fraction:
            return parse_each(self.array.fill_null("null").cast(pa.binary()).to_pylist())
        is_plain = self.kind is not str and not self.array.null_count
        return list(self.array.to_numpy(zero_copy_only=False).tolist() if is_plain else self.array.to_pylist())

    def __arrow_array__(self, type: pa.DataType) -> pa.Array:
        """`pyarrow.array` calls it. As for a list, it raises unless the type is one for this kind of value."""
        if not self.has_value.any():
            return pa.nulls(len(self), type)
        is_own = pa.types.is_integer(type) if self.kind is int else self.array.type == type
        if self.kind is Fraction or not is_own:
            raise pa.ArrowInvalid(f"the values are no {type}")
        return self.array.cast(type)


class _Repeated(Scalars):
    """Most fields of an envelope never differ and are never read, so the array is made only when it is asked for."""

    def __init__(self, value: Any, count: int) -> None:
        ValueColumn.__init__(self, type(value), np.ones(count, bool))
        self._value = value

    @cached_property
    def array(self) -> pa.Array:
        return pa.repeat(self._value, len(self))


class Structs(ValueColumn):
    """Objects that all have the same fields. Where there is no object, each field is ABSENT."""

    def __init__(self, fields: Mapping[str, Sequence[Any]], is_object: Mask, is_absent: Mask | None = None) -> None:
        super().__init__(dict, is_object, is_absent)
        self.fields = fields

    def _values(self) -> list[Any]:
        return [self[index] for index in range(len(self))]

    def __getitem__(self, index: Any) -> Any:
        if not self.has_value[index]:
            return ABSENT if self.is_absent[index] else None
        return {name: values[index] for name, values in self.fields.items()}


def nothing(count: int, *, is_absent: bool = False) -> Scalars:
    return Scalars(type(None), pa.nulls(count), np.full(count, is_absent))


def repeated(value: Any, count: int) -> Sequence[Any]:
    if value is None:
        return nothing(count)
    is_plain = type(value) in (str, bool) or (type(value) is int and -(2**63) <= value < 2**63)
    return _Repeated(value, count) if is_plain else [value] * count


def kinds_of(values: Sequence[Any]) -> set[type]:
    """The Python types among the values."""
    if not isinstance(values, ValueColumn):
        return set(map(type, values))
    is_null = ~(values.has_value | values.is_absent)
    present = ((values.kind, values.has_value), (type(ABSENT), values.is_absent), (type(None), is_null))
    return {kind for kind, where in present if where.any()}


def absent_among(values: Sequence[Any]) -> Mask:
    if isinstance(values, ValueColumn):
        return values.is_absent
    return np.fromiter(map(operator.is_, values, itertools.repeat(ABSENT)), bool, len(values))


def picked(values: Sequence[Any], indexes: Indexes, filler: Any = None) -> Sequence[Any]:
    """The values at the indexes. An index of -1 gives the filler, which is None or ABSENT."""
    if len(indexes) == len(values) and (indexes == np.arange(len(values))).all():
        return values
    if not isinstance(values, ValueColumn):
        return list(map([*values, filler].__getitem__, indexes.tolist()))
    is_absent = np.append(values.is_absent, filler is ABSENT)[indexes]
    if isinstance(values, Scalars):
        return Scalars(values.kind, taken(values.array, indexes), is_absent)
    assert isinstance(values, Structs)
    fields = {name: picked(own, indexes, ABSENT) for name, own in values.fields.items()}
    return Structs(fields, np.append(values.has_value, False)[indexes], is_absent)


def spread(values: Sequence[Any], places: Mask, filler: Any = None) -> Sequence[Any]:
    """The values at the places that are set, one after the other, and the filler between them."""
    return values if places.all() else picked(values, np.where(places, np.cumsum(places) - 1, -1), filler)


def only_where(condition: Mask, values: Sequence[Any]) -> Sequence[Any]:
    """None where the condition does not hold."""
    return picked(values, np.where(condition, np.arange(len(values)), -1)) if condition.any() else nothing(len(values))


def chosen(condition: Mask, one: Sequence[Any], other: Sequence[Any]) -> Sequence[Any]:
    """From `one` where the condition holds, and else from `other`."""
    if condition.all() or not condition.any():
        return one if condition.any() else other
    if isinstance(one, ValueColumn) and isinstance(other, ValueColumn):
        is_absent = np.where(condition, one.is_absent, other.is_absent)
        if isinstance(one, Structs) and isinstance(other, Structs) and list(one.fields) == list(other.fields):
            fields = {name: chosen(condition, own, other.fields[name]) for name, own in one.fields.items()}
            return Structs(fields, np.where(condition, one.has_value, other.has_value), is_absent)
        kinds = {one.kind, other.kind} - NOTHING
        if isinstance(one, Scalars) and isinstance(other, Scalars) and len(kinds) == 1:
            return Scalars(kinds.pop(), pc.if_else(condition, one.array, other.array), is_absent)
    return [own if holds else others for holds, own, others in zip(condition.tolist(), one, other, strict=True)]

"""Compares and orders values of any type as Spark does: NULL equals NULL and sorts first, and NaN sorts last."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lakehouse_orchestration.core.arrow_types import whole

Mask = NDArray[np.bool_]
Indexes = NDArray[np.int64]
# For fewer rows, a shortcut costs more calls than it saves work.
_FEW = 1000


def mask(condition: Any) -> Mask:
    """NULL counts as false."""
    condition = whole(condition).cast(pa.bool_())
    filled = condition.fill_null(False) if condition.null_count else condition
    if not len(filled):
        return np.zeros(0, bool)
    # Ten times as fast as `to_numpy`, which takes one bit at a time.
    bits, start = np.frombuffer(filled.buffers()[1], np.uint8)[filled.offset // 8 :], filled.offset % 8
    return np.unpackbits(bits, count=start + len(filled), bitorder="little")[start:].view(bool)


def is_set(values: Any) -> Mask:
    if 0 < values.null_count < len(values):
        return mask(values.is_valid())
    return np.full(len(values), not values.null_count)


def is_uniform(texts: pa.Array) -> bool:
    """Whether all are NULL, or all are the same text. It hashes none of them."""
    if texts.null_count or not len(texts):
        return bool(texts.null_count == len(texts))
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    first, second, last_but_one, end = bounds[[0, 1, -2, -1]].tolist()
    if end - first != (second - first) * len(texts):
        return False
    # Each equals the next, which one comparison tells.
    is_periodic = end == first or content[second:end].equals(content[first:last_but_one])
    return bool(is_periodic and (np.diff(bounds) == second - first).all())


def is_among(values: Any, choices: Sequence[object]) -> Mask:
    # A batch mostly has one operation, one topic and one connector.
    if len(values) > _FEW and values.type == pa.string() and is_uniform(values := whole(values)):
        return np.full(len(values), values[0].as_py() in choices)
    return mask(pc.is_in(values, pa.array(choices, values.type)))


def numbers(values: Any, null: int = 0) -> Indexes:
    """Integers or times as a NumPy array."""
    own = whole(values).cast(pa.int64())
    return np.asarray((own.fill_null(null) if own.null_count else own).to_numpy())


def taken(values: Any, indexes: Indexes) -> Any:
    """An index of -1 gives NULL."""
    return values.take(pa.array(indexes, mask=indexes < 0))


def rows_at(rows: pa.Table, indexes: Indexes) -> pa.Table:
    """As `take`; but long runs of neighbours are not copied."""
    starts = np.flatnonzero(np.diff(indexes, prepend=-2) != 1)
    if not 0 < len(starts) <= len(indexes) // _FEW:
        return rows.take(indexes)
    return pa.concat_tables(map(rows.slice, indexes[starts], np.diff(starts, append=len(indexes))))


def where(condition: Mask, values: Any, otherwise: Any = None) -> Any:
    """`values` where the condition holds. Elsewhere `otherwise`, which is an array of the same type, or NULL."""
    if condition.all():
        return values
    own = np.arange(len(condition))
    if otherwise is None:
        return taken(values, np.where(condition, own, -1))
    return pa.concat_arrays([whole(values), whole(otherwise)]).take(np.where(condition, own, own + len(own)))


def scalar_columns(values: Any) -> list[pa.Array]:
    """Columns of single values that, compared one after the other, order the rows as `values` does."""
    values = whole(values)
    if pa.types.is_floating(values.type):
        floats = values.cast(pa.float64()).fill_null(0).to_numpy() + 0.0
        bits = np.where(np.isnan(floats), np.nan, floats).view(np.int64)
        return [pa.array(bits ^ ((bits >> 63) & np.iinfo(np.int64).max), mask=~is_set(values))]
    if not pa.types.is_nested(values.type):
        return [values]
    found = [values.is_valid()] if values.null_count else []
    if pa.types.is_struct(values.type):
        return [*found, *(column for child in values.flatten() for column in scalar_columns(child))]
    starts, lengths = numbers(values.offsets)[:-1], numbers(pc.list_value_length(values))
    for index in range(lengths.max(initial=0)):
        has_item = lengths > index
        found += [] if has_item.all() else [pa.array(has_item)]
        found += scalar_columns(taken(values.values, np.where(has_item, starts + index, -1)))
    return found


def sorting_order(columns: Iterable[Any]) -> Indexes:
    """A stable order by the columns in turn."""
    flat = [column for values in columns for column in scalar_columns(values)]
    keys = [(str(index), "ascending", "at_start") for index in range(len(flat))]
    return numbers(pc.sort_indices(pa.table(flat, names=[key[0] for key in keys]), keys))


def extreme(values: Any, *, is_highest: bool) -> pa.Array:
    """The highest or the lowest of the values, as an array of one; of none if there are none."""
    values, left = whole(values), np.arange(len(values))
    for column in scalar_columns(values):
        if len(left) <= 1:
            break
        own = column.take(left) if len(left) < len(values) else column
        is_null = own.null_count == len(own) or (own.null_count and not is_highest)
        left = left[~is_set(own) if is_null else mask(pc.equal(own, pc.max(own) if is_highest else pc.min(own)))]
    return values.take(left[:1])


def ranks(values: Any) -> Indexes:
    """Numbers from 0 that compare as the values do."""
    values = whole(values)
    order, found = sorting_order([values]), np.zeros(len(values), np.int64)
    found[order] = np.cumsum(differs_from_previous([values.take(order)])) - 1
    return found


def differs_from_previous(columns: Sequence[Any]) -> Mask:
    """True for the first row too."""
    differs = np.zeros(len(columns[0]), bool)
    differs[:1] = True
    for values in map(whole, columns) if len(differs) > 1 else ():
        differs[1:] |= ~same_values(values[1:], values[:-1])
    return differs


def same_values(one: Any, other: Any) -> Mask:
    one, other = whole(one), whole(other)
    both_null = ~(is_set(one) | is_set(other))
    if pa.types.is_floating(one.type):
        return both_null | mask(pc.equal(one, other)) | mask(pc.and_(pc.is_nan(one), pc.is_nan(other)))
    if not pa.types.is_nested(one.type):
        return both_null | mask(pc.equal(one, other))
    same = is_set(one) & is_set(other)
    if pa.types.is_struct(one.type):
        for own, others in zip(one.flatten(), other.flatten(), strict=True):
            same &= same_values(own, others)
        return both_null | same
    own_offsets, other_offsets = numbers(one.offsets), numbers(other.offsets)
    same &= np.diff(own_offsets) == np.diff(other_offsets)
    lengths = np.where(same, np.diff(own_offsets), 0)
    parents = np.repeat(np.arange(len(one)), lengths)
    within = np.arange(len(parents)) - (np.cumsum(lengths) - lengths)[parents]
    items = one.values.take(own_offsets[parents] + within), other.values.take(other_offsets[parents] + within)
    same[parents[~same_values(*items)]] = False
    return both_null | same


def same_rows(one: pa.Table, other: pa.Table, names: Iterable[str]) -> Mask:
    same = np.ones(len(one), bool)
    for name in names:
        if not one[name].equals(other[name]):
            same &= same_values(one[name], other[name])
    return same

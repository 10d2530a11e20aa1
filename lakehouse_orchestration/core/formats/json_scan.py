"""Reads JSON objects that are laid out like a sample of them, a field at a time and without parsing each one.

The sample gives the text between the values, such as `,"status":`. An object that is these texts in turn, with one
valid JSON value between each two, is valid JSON and has exactly the sample's fields. So finding the texts may go by
guesses, as long as each value is then checked.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.comparison import Indexes, Mask, mask
from lakehouse_orchestration.core.json_values import MAX_DEPTH, Fraction, may_be_too_deep, parse, parse_each
from lakehouse_orchestration.core.record_bytes import Bytes, RecordBytes
from lakehouse_orchestration.core.value_columns import Scalars, Structs, absent_among, nothing, picked, repeated, spread

# Past these, values are parsed one by one: fields of an object, and objects inside each other.
_MAX_FIELDS, _MAX_LEVELS = 2000, 8
# Neighbours that never differ are checked as one text. With more, a wide table of sparse columns would pay for it.
_FIELDS_AT_ONCE = 8
_UP_TO_VALUE = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*"\s*:\s*')
_NUMBER = r"^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$"
_written_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

# Values, and which of them are valid JSON.
Checked = tuple[Sequence[Any], Mask]


def like_the_sample(records: pa.Array, sample: bytes) -> Checked:
    """The records that `parse` accepts and that have the sample's layout, and which ones they are."""
    scanner = _Scanner(records)
    objects, fits = scanner.objects(scanner.starts, scanner.ends, sample, 1)
    for index in np.flatnonzero(fits & (scanner.ends - scanner.starts >= 2 * MAX_DEPTH)).tolist():
        fits[index] = not may_be_too_deep(records[index].as_py())
    return picked(objects, np.flatnonzero(fits)), fits


def _layout(sample: bytes) -> list[tuple[str, bytes, bytes]]:
    """Each field's name, the text before its value, and its value. Empty unless the sample is an object."""
    if type(parsed := parse(sample)) is not dict or len(parsed) > _MAX_FIELDS:
        return []
    found, place = [], 0
    for name, value in _written_fields(sample).items():
        before = _UP_TO_VALUE.match(sample, place)
        assert before
        found.append((name, before[0], bytes(value)))
        place = before.end() + len(value)
    return found


class _Scanner(RecordBytes):
    def objects(self, starts: Indexes, ends: Indexes, sample: bytes, level: int) -> Checked:
        """Here a value with another layout counts as not valid."""
        if not (layout := _layout(sample)):
            return nothing(len(starts)), np.zeros(len(starts), bool)
        closing = sample[sum(len(before) + len(value) for _, before, value in layout) :]
        ends = ends - len(closing)
        fits = self.holds(starts, layout[0][1]) & self.holds(ends, closing)
        starts = starts + len(layout[0][1])
        # Each value but the last, with the text that follows it.
        steps = [(value, before) for (_, _, value), (_, before, _) in itertools.pairwise(layout)]
        # None for a field that has the sample's value in all of them.
        spans: list[tuple[Indexes, Indexes] | None] = []
        while left := steps[len(spans) : len(spans) + _FIELDS_AT_ONCE]:
            if alike := self._as_in_the_sample(starts if fits.all() else starts[fits], left):
                spans += [None] * len(alike)
                starts = starts + sum(map(len, alike))
                continue
            value, before = left[0]
            places = self._next(before, value, starts, ends, fits)
            fits &= places > starts
            spans.append((starts, places))
            starts = places + len(before)
        fits &= ends > starts
        spans.append((starts, ends))
        kept, count, fields = slice(None) if fits.all() else np.flatnonzero(fits), int(fits.sum()), {}
        are_valid = np.ones(count, bool)
        for (name, _, value), span in zip(layout, spans, strict=True):
            if span is None:
                fields[name] = repeated(parse(value), count)
            else:
                fields[name], valid = self._values(span[0][kept], span[1][kept], level)
                are_valid &= valid
        objects = spread(Structs(fields, np.ones(count, bool)), fits)
        fits[kept] = are_valid
        return objects, fits

    def _as_in_the_sample(self, starts: Indexes, steps: list[tuple[bytes, bytes]]) -> list[bytes]:
        """The texts of the first steps, as far as all objects have them. A few objects mostly tell how far that is."""
        few, texts = starts[:: len(starts) // 8 + 1].tolist(), []
        for value, before in steps:
            text = value + before
            if value[0] in b"{[" or any(self.content[at : at + len(text)].tobytes() != text for at in few):
                break
            texts.append(text)
            few = [at + len(text) for at in few]
        if not texts or self.holds(starts, b"".join(texts)).all():
            return texts
        return texts[:1] if len(texts) > 1 and self.holds(starts, texts[0]).all() else []

    def _next(self, text: bytes, value: bytes, starts: Indexes, ends: Indexes, wanted: Mask) -> Indexes:
        """Where the text starts that follows the sample's `value`; -1 if it is not there."""
        places = starts + len(value)
        # The value has the text too if a row has a column with the name of the envelope's next field.
        is_there = self.holds(places, text) & (places + len(text) <= ends) & (text not in value)
        searching = np.flatnonzero(wanted & ~is_there)
        found = self.find(text, starts[searching], ends[searching], len(value))
        for _ in range(min(value.count(text), _MAX_LEVELS)):
            later = self.find(text, np.maximum(found, starts[searching]) + 1, ends[searching], len(value))
            found = np.maximum(found, later)
        places[searching] = found
        return places

    def _values(self, starts: Indexes, ends: Indexes, level: int) -> Checked:
        first_bytes, are_valid = self.at(starts), np.ones(len(starts), bool)
        if (is_null := first_bytes == ord("n")).any():
            is_null[is_null] = self.holds(starts[is_null], b"null") & ((ends - starts)[is_null] == 4)
            starts, ends, first_bytes = starts[~is_null], ends[~is_null], first_bytes[~is_null]
        if not len(starts):
            return nothing(len(is_null)), are_valid
        values = self._of_one_kind(starts, ends, first_bytes, level)
        if values is None:
            values = parse_each(self.cut(starts, ends).to_pylist())
            are_valid[~is_null] = ~absent_among(values)
        return spread(values, ~is_null), are_valid

    def _of_one_kind(self, starts: Indexes, ends: Indexes, first_bytes: Bytes, level: int) -> Sequence[Any] | None:
        """None unless all are valid, and are of the first one's kind in its usual spelling."""
        first = self.content[starts[0] : ends[0]].tobytes()
        with contextlib.suppress(pa.ArrowInvalid):
            if first.startswith(b'"'):
                return self._strings(starts, ends) if (first_bytes == ord('"')).all() else None
            if first in (b"true", b"false"):
                is_true = (ends - starts == 4) & self.holds(starts, b"true")
                is_false = (ends - starts == 5) & self.holds(starts, b"false")
                return Scalars(bool, pa.array(is_true)) if (is_true | is_false).all() else None
            if first.startswith(b"{") and level < _MAX_LEVELS:
                objects, fits = self.objects(starts, ends, first, level + 1)
                return objects if fits.all() else None
            if first[0] in b"-0123456789":
                return self._numbers(starts, ends, first_bytes, first)
        return None

    def _strings(self, starts: Indexes, ends: Indexes) -> Scalars | None:
        if not ((self.at(ends - 1) == ord('"')) & (ends - starts > 1)).all():
            return None
        texts = self.cut(starts + 1, ends - 1)
        content = RecordBytes(texts).content if (ends - starts > 2).any() else np.full(1, ord(" "))
        is_quote, is_backslash = content == ord('"'), content == ord("\\")
        if content.min() < ord(" "):
            return None
        if is_backslash.any() or is_quote.any():
            # JSON inside a string has only escaped quotes. Any other escape is left to the parser.
            is_paired = not (is_quote[0] or is_backslash[-1]) and np.array_equal(is_backslash[:-1], is_quote[1:])
            if not is_paired or (self.at(ends - 2) == ord("\\")).any():
                return None
            texts = pc.replace_substring(texts, "\\", "")
        return Scalars(str, texts.cast(pa.string()))

    def _numbers(self, starts: Indexes, ends: Indexes, first_bytes: Bytes, first: bytes) -> Scalars | None:
        texts, is_negative = self.cut(starts, ends).view(pa.string()), first_bytes == ord("-")
        leading = self.at(starts + is_negative) if is_negative.any() else first_bytes
        # Arrow would also take 007, 0x7 and +7.
        is_canonical = (leading <= ord("9")) & (leading >= ord("0")) & ((leading > ord("0")) | (ends - starts == 1))
        if first.lstrip(b"-").isdigit() and is_canonical.all():
            with contextlib.suppress(pa.ArrowInvalid):
                return Scalars(int, texts.cast(pa.int64()))
        # The parser refuses an integer of thousands of digits.
        is_usual = (ends - starts < 100).all() and mask(pc.match_substring_regex(texts, _NUMBER)).all()
        return Scalars(Fraction, texts) if is_usual else None

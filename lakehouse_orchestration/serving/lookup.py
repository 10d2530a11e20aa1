"""Looks features up in the online store. It needs neither Spark nor the lake."""

from __future__ import annotations

import datetime
import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
from pydantic import BaseModel

from lakehouse_orchestration.config.errors import Unavailable, UsageError
from lakehouse_orchestration.config.serving import FeatureSet
from lakehouse_orchestration.config.types import INTEGER_DIGITS, parse_type
from lakehouse_orchestration.core.features import Features, instant, key_bytes, key_texts
from lakehouse_orchestration.serving.stores import Store
from lakehouse_orchestration.tables.declaration import fingerprint

# How long a reader goes on with the state that it last read.
_STATE_MICROS = 100_000
TAG_BYTES = 4


class Layout(BaseModel):
    """What a store's values were made by. Each value starts with its tag."""

    declared: FeatureSet
    types: dict[str, str]

    @cached_property
    def tag(self) -> bytes:
        return bytes.fromhex(fingerprint(self.model_dump()))[:TAG_BYTES]

    @cached_property
    def features(self) -> Features:
        return Features(self.declared, {name: parse_type(kind) for name, kind in self.types.items()})


class State(BaseModel):
    """The store equals this version of silver, which has every record up to the time `as_of`, in microseconds."""

    layout: Layout
    table_id: str
    version: int
    as_of: int


class Answer(msgspec.Struct):
    """`values` is None for a key that has no row. They hold for the instant `at`, given the records up to `as_of`."""

    key: Any
    found: bool
    values: dict[str, Any] | None
    at: datetime.datetime
    as_of: datetime.datetime

    @property
    def age_seconds(self) -> float:
        return max(0.0, (self.at - self.as_of).total_seconds())


class Lookup:
    def __init__(self, name: str, store: Store) -> None:
        self.name, self.store = name, store
        # When the state was read, the tag and the features of its layout, and its `as_of`.
        self._known: tuple[int, bytes, Features, datetime.datetime] | None = None

    def refreshed(self) -> tuple[int, bytes, Features, datetime.datetime]:
        read_at, known = time.time_ns() // 1000, self._known
        with self.store.explaining():
            text = self.store.state()
        if text is None:
            self._known = None
            raise Unavailable(
                f"The online store lacks {self.name}: the features are new, or the store was wiped. Run "
                "`lakehouse sync` or `lakehouse stream` to build them."
            )
        state = State.model_validate_json(text)
        features = known[2] if known and known[1] == state.layout.tag else state.layout.features
        self._known = read_at, state.layout.tag, features, instant(state.as_of)
        return self._known

    def __call__(self, keys: Sequence[Any]) -> list[Answer]:
        """Each key is a value, or for several columns a tuple or a mapping."""
        now, known = time.time_ns() // 1000, self._known
        if known is None or not 0 <= now - known[0] < _STATE_MICROS:
            known = self.refreshed()
        _, tag, features, as_of = known
        columns, at, answers = features.declared.key, instant(now), []
        try:
            stored = self.store.get_many([self._encoded(key, columns) for key in keys])
        except self.store.errors as error:
            raise self.store.failure(error) from None
        # A store that has been wiped or rebuilt meanwhile must not look as if it lacked these keys.
        if None in stored and self.refreshed()[1] != tag:
            return self(keys)
        for key, rows in zip(keys, stored, strict=True):
            if rows and not rows.startswith(tag):
                if self.refreshed()[1] == tag:
                    raise Unavailable(f"The online store {self.store.place} is damaged. Delete it; it is built again.")
                return self(keys)
            if rows is None:
                self._refuse_other_type(key, features)
            values = features.values(features.decode(rows[TAG_BYTES:]), now) if rows else None
            answers.append(Answer(key, values is not None, values, at, as_of))
        return answers

    def _refuse_other_type(self, key: Any, features: Features) -> None:
        """Such a key can never be found, so it is a mistake and not a miss."""
        columns = features.declared.key
        for name, text in zip(columns, key_texts(self._encoded(key, columns), len(columns)), strict=True):
            if features.kinds[name].name in INTEGER_DIGITS and not re.fullmatch(r"-?[0-9]+", text):
                raise UsageError(f"The key {name} of {self.name} is an integer, which '{text[:50]}' is not.")

    def _encoded(self, key: Any, columns: list[str]) -> bytes:
        if type(key) in (str, int) and len(columns) == 1:
            return str(key).encode(errors="backslashreplace")
        values = [key.get(name) for name in columns] if isinstance(key, Mapping) else key
        values = values if isinstance(values, list | tuple) else [values]
        if len(values) != len(columns) or not all(map(_is_key_value, values)):
            raise UsageError(f"A key of {self.name} is a string or an integer for each of: {', '.join(columns)}.")
        return key_bytes([str(value).encode(errors="backslashreplace").decode() for value in values])


def _is_key_value(value: Any) -> bool:
    """NumPy's integers are among them."""
    return isinstance(value, str) or (hasattr(value, "__index__") and not isinstance(value, bool))

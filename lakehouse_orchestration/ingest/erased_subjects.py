"""The people who were erased, and the keys of their rows, as salted hashes. They outlive `drop`."""

from __future__ import annotations

import base64
import contextlib
import datetime
import hashlib
import math
import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.subjects import is_link
from lakehouse_orchestration.core.comparison import Mask, is_among
from lakehouse_orchestration.core.json_values import double_text, json_text
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import Project

# The kind of a `subject` that names none. It stands for every kind.
ANY_KIND = ""


class _Subjects(BaseModel):
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    hashes: dict[str, set[str]] = {}


class Erased:
    def __init__(self, project: Project) -> None:
        self.folder = project.state / "erased"
        self._file = self.folder / "subjects.json"
        try:
            self._subjects = _Subjects.model_validate_json(self._file.read_bytes())
        except FileNotFoundError:
            self._subjects = _Subjects()
        except ValueError:
            raise NeedsDecision(
                f"{self._file} is damaged, and without it erased people would come back. Put it back from a backup."
            ) from None

    def hash_of(self, value: object) -> str:
        return hashlib.sha256(f"{self._subjects.salt}{value}".encode()).hexdigest()

    def key_hashes(self, keys: pa.Table) -> pa.Array:
        """Of each key as a JSON object whose fields are numbered. The spelling is that of Spark's `to_json`."""
        fields = [
            [None if text is None else f'"c{number}":{text}' for text in _json_texts(values)]
            for number, values in enumerate(keys.columns)
        ]
        return pa.array(
            [self.hash_of(f"{{{','.join(filter(None, own))}}}") for own in zip(*fields, strict=True)], pa.string()
        )

    def raw_key_hashes(self, keys: pa.Array) -> pa.Array:
        return pa.array(
            [key if key is None else self.hash_of(key.hex().upper()) for key in keys.to_pylist()], pa.string()
        )

    def of_kind(self, kind: str) -> set[str]:
        if is_link(kind):
            return self.keys_of(kind)
        kinds = self._subjects.hashes.items()
        return {each for own, hashes in kinds if own == kind or ANY_KIND in (own, kind) for each in hashes}

    def has_any(self, subject: dict[str, str]) -> bool:
        return any(map(self.of_kind, subject))

    def is_theirs(self, subject: dict[str, str], rows: pa.Table) -> Mask:
        """Whether each row is an erased person's, given its subject columns by kind."""
        found = np.zeros(len(rows), bool)
        for kind, column in subject.items():
            hashes, values = self.of_kind(kind), rows[column].unique().drop_null().to_pylist()
            found |= is_among(rows[column], [value for value in values if self.hash_of(value) in hashes])
        return found

    def as_sql(self, subject: dict[str, str]) -> str:
        """The same as a condition for Spark."""
        return sql.any_of(
            f"coalesce(sha2(concat('{self._subjects.salt}', string({sql.name(column)})), 256) "
            f"IN ({sql.literals(sorted(hashes))}), false)"
            for kind, column in subject.items()
            if (hashes := self.of_kind(kind))
        )

    def add(self, subjects: Iterable[tuple[str, str]]) -> None:
        for kind, value in subjects:
            self._subjects.hashes.setdefault(kind, set()).add(self.hash_of(value))
        write_atomically(self._file, self._subjects.model_dump_json())

    def keys_of(self, table: str) -> set[str]:
        """Or, for the kind of a link, the values of that column in erased people's rows."""
        with contextlib.suppress(FileNotFoundError):
            return set((self.folder / f"{table}.keys").read_text().split())
        return set()

    def keep_keys(self, table: str, hashes: set[str]) -> None:
        """Call it with the table's lock held."""
        write_atomically(self.folder / f"{table}.keys", "\n".join(sorted(hashes)))


def _json_texts(values: Any) -> list[str | None]:
    def text(value: Any) -> str:
        match value:
            case bool() | str():
                return json_text(value)
            case float():
                digits = repr(float(str(np.float32(value)))) if values.type == pa.float32() else None
                return double_text(value, digits) if math.isfinite(value) else f'"{double_text(value)}"'
            case datetime.datetime():
                return json_text(value.isoformat(timespec="milliseconds").replace("+00:00", "Z"))
            case datetime.date() | bytes():
                return f'"{base64.b64encode(value).decode() if isinstance(value, bytes) else value}"'
        return str(value)

    return [None if value is None else text(value) for value in values.to_pylist()]

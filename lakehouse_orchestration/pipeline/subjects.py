"""The people who were erased, and the keys of their rows, as salted hashes. They outlive `drop`."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
from collections.abc import Iterable

from pydantic import BaseModel, Field

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.errors import NeedsDecision
from lakehouse_orchestration.project.files import write_atomically
from lakehouse_orchestration.project.loading import Project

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

    def hashed(self, expression: str) -> str:
        """The same in SQL."""
        return f"sha2(concat('{self._subjects.salt}', string({expression})), 256)"

    def of_kind(self, kind: str) -> set[str]:
        kinds = self._subjects.hashes.items()
        return {each for own, hashes in kinds if own == kind or ANY_KIND in (own, kind) for each in hashes}

    def names(self, subject: dict[str, str]) -> str:
        """Whether a row is an erased person's, given its subject columns by kind."""
        return sql.any_of(
            f"coalesce({self.hashed(sql.name(column))} IN ({sql.literals(sorted(hashes))}), false)"
            for kind, column in subject.items()
            if (hashes := self.of_kind(kind))
        )

    def add(self, subjects: Iterable[tuple[str, str]]) -> None:
        for kind, value in subjects:
            self._subjects.hashes.setdefault(kind, set()).add(self.hash_of(value))
        write_atomically(self._file, self._subjects.model_dump_json())

    def keys_of(self, table: str) -> set[str]:
        with contextlib.suppress(FileNotFoundError):
            return set((self.folder / f"{table}.keys").read_text().split())
        return set()

    def keep_keys(self, table: str, hashes: set[str]) -> None:
        """Call it with the table's lock held."""
        write_atomically(self.folder / f"{table}.keys", "\n".join(sorted(hashes)))

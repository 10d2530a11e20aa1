"""A schema as a registry holds it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WriterSchema:
    kind: str
    text: str
    references: list[Any] = field(default_factory=list)

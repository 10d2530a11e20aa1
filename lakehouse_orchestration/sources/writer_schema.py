"""A schema as a registry holds it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WriterSchema:
    """The `references` of a Protobuf schema are compiled files, with its own last."""

    kind: str
    text: str
    references: list[Any] = field(default_factory=list)


# A record names its schema by 0x00 and an id, or by 0x01 and a GUID.
TAG_LENGTHS = {b"\0": 5, b"\1": 17}

"""Delta's deletion vectors: the numbers of a data file's rows that no longer count."""

from __future__ import annotations

import base64
import struct
import uuid
import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pyroaring import BitMap64

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.storage.delta_protocol import unsupported
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.object_path import Location

Descriptor = dict[str, Any]
_MAGIC = struct.pack("<I", 1681511377)
# Z85 is Python's base 85 in another alphabet.
_Z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_BASE85 = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.encode().translate(bytes.maketrans(_Z85, _BASE85)))


def unique_id(vector: Descriptor | None) -> str | None:
    return f"{vector['storageType']}{vector['pathOrInlineDv']}@{vector.get('offset')}" if vector else None


def path_of(table: Location, vector: Descriptor | None) -> str | None:
    """Within the table. None for a vector that is in the log itself."""
    if not vector or vector["storageType"] == "i":
        return None
    if vector["storageType"] != "u":
        raise unsupported(table, f"a deletion vector with an absolute path ({vector['pathOrInlineDv']})")
    return _decoded_path(vector["pathOrInlineDv"])


# A commit's vectors share one file, and the next commits name it again.
@lru_cache(1024)
def _decoded_path(encoded: str) -> str:
    return f"{encoded[:-20]}/deletion_vector_{uuid.UUID(bytes=_from_z85(encoded[-20:]))}.bin".lstrip("/")


def read(table: Location, vector: Descriptor | None) -> BitMap64:
    if not vector:
        return BitMap64()
    if path := path_of(table, vector):
        with (table / path).open("rb") as file:
            file.seek((vector.get("offset") or 0) + 4)
            stored = file.read(vector["sizeInBytes"] + 4)
        content, is_sound = stored[:-4], stored[-4:] == struct.pack(">I", zlib.crc32(stored[:-4]))
    else:
        content, is_sound = _from_z85(vector["pathOrInlineDv"])[: vector["sizeInBytes"]], True
    if not (is_sound and content.startswith(_MAGIC)):
        raise NeedsDecision(f"A deletion vector of {table} is damaged. Run `lakehouse repair` on the table.")
    return BitMap64.deserialize(content[len(_MAGIC) :])


def write(table: Location, bitmaps: Iterable[BitMap64]) -> list[Descriptor]:
    """All in one file."""
    name, stored, vectors = uuid.uuid4(), bytearray(b"\1"), []
    encoded = base64.b85encode(name.bytes).translate(bytes.maketrans(_BASE85, _Z85)).decode()
    for bitmap in bitmaps:
        content = _MAGIC + bitmap.serialize()
        place = {"storageType": "u", "pathOrInlineDv": encoded, "offset": len(stored)}
        vectors.append(place | {"sizeInBytes": len(content), "cardinality": len(bitmap)})
        stored += struct.pack(">I", len(content)) + content + struct.pack(">I", zlib.crc32(content))
    if vectors:
        write_atomically(table / f"deletion_vector_{name}.bin", bytes(stored))
    return vectors

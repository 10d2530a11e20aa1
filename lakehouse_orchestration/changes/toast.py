"""Debezium's placeholder for a large value that an update left unchanged."""

import base64
import hashlib
import json
import uuid

from lakehouse_orchestration.project.types import DataType


def placeholders(marker: str, target: DataType) -> list[str]:
    """The texts that it takes in a column of this type."""
    raw = marker.encode()
    as_bytes = base64.b64encode(raw).decode()
    if target.name not in ("string", "binary") and not target.children:
        return []
    name_uuid = str(uuid.UUID(bytes=hashlib.md5(raw, usedforsecurity=False).digest(), version=3))
    structured = ([marker], [as_bytes], list(raw), [name_uuid], {marker: marker})
    return [marker, as_bytes, *(json.dumps(form, separators=(",", ":"), ensure_ascii=False) for form in structured)]

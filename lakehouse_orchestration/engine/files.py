"""Small files that a kill never leaves half written."""

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, text: str, *, private: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with os.fdopen(
        os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o666), "w", encoding="utf-8"
    ) as file:
        file.write(text)
    draft.replace(path)

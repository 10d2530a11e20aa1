"""Reads labelled rows from a file: CSV, JSON, JSON Lines or Parquet."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lakehouse_orchestration.config.errors import NeedsDecision, UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.sources.file_records import read_records

MAX_BYTES = 256 << 20
_INTEGER, _FRACTION = r"-?(?:0|[1-9]\d{0,17})", r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?"


def read_labels(path: Path, required: Sequence[str]) -> Any:
    """An Arrow table. The `required` columns of a text file stay text, to be read as the features' types."""
    import pyarrow
    import pyarrow.parquet

    if not path.is_file():
        raise UsageError(f"{path} is not a file. Give the labels as a file, or as a table such as silver.chargebacks.")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of 256 MiB for labels. Declare it as a table, and name that.")
    try:
        if path.suffix.lower() == ".parquet":
            return pyarrow.parquet.read_table(path)
        rows = _rows(path, required)
    except (NeedsDecision, pyarrow.ArrowException) as error:
        raise UsageError(f"The labels cannot be read: {error}") from None
    names = dict.fromkeys([*required, *(name for row in rows for name in row)])
    texts = {name: [_text(row.get(name)) for row in rows] for name in names}
    return pyarrow.table(
        {name: pyarrow.array(own, pyarrow.string()) if name in required else _typed(own) for name, own in texts.items()}
    )


def _rows(path: Path, required: Sequence[str]) -> list[dict[str, Any]]:
    is_json = re.search(r"(?i)\.(nd)?jsonl?(\.gz)?$", path.name)
    source = {"files": path.name, "encoding": "json" if is_json else "csv"}
    columns = {f"c{index}": {"type": "string", "from": name} for index, name in enumerate(required)}
    rows = []
    for number, record in read_records(path, Table.model_validate({"name": "t", "source": source, "columns": columns})):
        try:
            row = json.loads(record.decode(), parse_float=str)
        except UnicodeDecodeError:
            raise UsageError(f"{path}:{number} is not UTF-8 text. Save the file as UTF-8.") from None
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise UsageError(
                f"{path}:{number} is not a valid {'JSON object' if is_json else 'row as long as the header'}. Fix "
                "that line of the labels."
            )
        rows.append(row)
    return rows


def _text(value: Any) -> str | None:
    return value.strip() or None if isinstance(value, str) else None if value is None else json.dumps(value)


def _typed(texts: list[str | None]) -> Any:
    """Numbers or booleans where every value is one, and would come back the same."""
    import pyarrow

    column = pyarrow.array(texts, pyarrow.string())
    for pattern, kind in ((_INTEGER, "int64"), (_FRACTION, "float64"), ("(?i:true|false)", "bool")):
        if any(texts) and all(text is None or re.fullmatch(pattern, text, re.ASCII) for text in texts):
            return column.cast(kind)
    return column

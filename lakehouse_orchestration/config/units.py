"""Values that both kinds of YAML file spell the same way: durations, sizes, lists of names."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, SecretStr

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(value: Any) -> int:
    found = re.fullmatch(r"(\d+) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|)", str(value).strip())
    if not found:
        raise ValueError("expected a duration such as 30s, 10m, 2h or 7d")
    return int(found[1]) * _SECONDS[found[2][:1] or "s"]


def _bytes(value: Any) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmg])(?:i?b)?|b?)", str(value).strip().lower())
    if not found:
        raise ValueError("expected a size such as 512KB, 128MB or 1GB")
    return round(float(found[1]) * (1 << 10 * " kmg".index(found[2] or " ")))


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def size_text(size: float) -> str:
    unit = next((power for power in (3, 2, 1) if size >= 1024**power), 0)
    return f"{size / 1024**unit:,.{1 if unit else 0}f} {('B', 'KB', 'MB', 'GB')[unit]}"


Seconds = Annotated[int, BeforeValidator(seconds, json_schema_input_type=int | str)]
Bytes = Annotated[int, BeforeValidator(_bytes, json_schema_input_type=int | str)]
Names = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Secret = Annotated[SecretStr, BeforeValidator(_text)]
Properties = dict[str, Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float | bool)]]

"""Every format by its name in a table file, and how to tell them apart."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, get_args

import pyarrow as pa

from lakehouse_orchestration.config.source import FormatName
from lakehouse_orchestration.core.formats.envelope import labelled
from lakehouse_orchestration.core.formats.format import Format
from lakehouse_orchestration.core.objects import Objects

LOOKS_LIKE = "the record looks like format: "
FORMATS: dict[str, Format] = {
    name: importlib.import_module(f"{__package__}.{name.replace('-', '_')}").FORMAT for name in get_args(FormatName)
}


def formats_of(bodies: Sequence[Any]) -> pa.Array:
    """The name of each record's format. NULL for one that is no object."""
    objects = Objects(bodies)
    return labelled(len(bodies), *((each.is_own(objects), name) for name, each in FORMATS.items()))

"""The segment files of the embedded broker. Kafka has no call that closes a segment, or that lists them."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterable
from pathlib import Path

from lakehouse_orchestration.sources.broker import broker_server, ensure_broker
from lakehouse_orchestration.sources.kafka import TopicState
from lakehouse_orchestration.storage.project import Project

Lane = tuple[str, int]
# A record batch begins with its first offset, its length after that field, and at byte 23 its last offset's distance.
_BATCH_HEADER, _BEFORE_LENGTH = struct.Struct(">qi11xi"), 12


def _folder(project: Project, lane: Lane) -> Path:
    return broker_server(project).folder / "data" / f"{lane[0]}-{lane[1]}"


def lanes_of(states: dict[str, TopicState]) -> list[Lane]:
    return [(topic, number) for topic, state in states.items() for number in state.ends]


def close_segments(project: Project, lanes: Iterable[Lane]) -> dict[Lane, int]:
    """Restarts the broker with a new, empty segment in each partition, and returns the offsets at which those begin."""
    server, ends = broker_server(project), {}
    with server.lock():
        server.stop()
        for lane in lanes:
            newest = max(_folder(project, lane).glob("*.log"))
            ends[lane] = _end_of(newest)
            newest.with_name(f"{ends[lane]:020}.log").touch()
    ensure_broker(project)
    return ends


def _end_of(segment: Path) -> int:
    """A batch that a kill has cut short does not count, since the broker drops it."""
    end, size = int(segment.stem), segment.stat().st_size
    with segment.open("rb") as file:
        position = 0
        while len(header := file.read(_BATCH_HEADER.size)) == _BATCH_HEADER.size:
            first_offset, length, last_distance = _BATCH_HEADER.unpack(header)
            if length <= 0 or (position := position + _BEFORE_LENGTH + length) > size:
                break
            end = first_offset + last_distance + 1
            file.seek(position)
    return end


def has_files_below(project: Project, lane: Lane, offset: int) -> bool:
    return any(int(path.name[:20]) < offset for path in _folder(project, lane).glob("*.log*"))


def is_compacted_to(project: Project, lane: Lane, offset: int) -> bool:
    """And the files that the cleaner has replaced are gone."""
    with contextlib.suppress(FileNotFoundError):
        lines = (_folder(project, lane).parent / "cleaner-offset-checkpoint").read_text().splitlines()
        cleaned = [int(line.split()[2]) for line in lines if line.split()[:2] == [lane[0], str(lane[1])]]
        return max(cleaned, default=0) >= offset and not any(_folder(project, lane).glob("*.log.*"))
    return False

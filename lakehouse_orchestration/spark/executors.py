"""Runs this package's own functions as Spark tasks.

Spark schedules, retries and shuffles them. It never looks inside the rows, which travel as Arrow in binary values.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import io
import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.spark.session import Engine, brief, is_spark_error
from lakehouse_orchestration.spark.task_project import Service, pickled_for_task

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MODULE = __name__
_COLUMNS = "slot int, content binary"
_OTHER_RELEASE, _NO_PACKAGE = "a worker has lakehouse-orchestration ", "a worker lacks lakehouse-orchestration"


class Piece(NamedTuple):
    """What a task gives. A later stage has one task for each slot. A piece with no name is a result, and passes it."""

    slot: int
    name: str | None
    value: Any


# The values of a slot, by their names.
Gathered = dict[str, list[Any]]


class TasksFailed(LakehouseError):
    """The same work can still be done in this process, which also gives the better message if it fails too."""


@cache
def release() -> str:
    """With a fingerprint of the code, since builds between two releases share a version."""
    root, code = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        code.update(path.read_bytes())
    version = "unreleased"
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        version = importlib.metadata.version("lakehouse-orchestration")
    return f"{version}+{code.hexdigest()[:8]}"


def _table_in(content: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Left to itself, pickle would copy all that a slice was cut from."""
        if not isinstance(value, pa.Table):
            return NotImplemented
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as stream:
            stream.write_table(value.combine_chunks())
        return _table_in, (sink.getvalue(),)


def _as_row(piece: Piece) -> pa.RecordBatch:
    _Pickler(content := io.BytesIO(), protocol=5).dump(piece)
    return pa.record_batch({"slot": pa.array([piece.slot], pa.int32()), "content": [content.getvalue()]})


def _pieces_in(batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
    return (pickle.loads(content.as_buffer()) for batch in batches for content in batch["content"])


def _task(
    function: Callable[[Iterable[pa.RecordBatch]], Iterable[Piece]], services: Collection[Service]
) -> Callable[..., Any]:
    """It names nothing of this package until it has found that the worker has the same release."""

    def encoded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return map(_as_row, function(batches))

    packed, expected, module = zlib.compress(pickled_for_task(encoded, services), 1), release(), _MODULE

    def task(batches: Iterable[pa.RecordBatch]) -> Any:
        try:
            own = importlib.import_module(module).release()
        except ImportError as error:
            raise RuntimeError(f"{_NO_PACKAGE}: {error}") from None
        if own != expected:
            raise RuntimeError(f"{_OTHER_RELEASE}{own}")
        return pickle.loads(zlib.decompress(packed))(batches)

    return task


class Executors:
    """`tasks` and `gathered` only plan. `results` runs the plan. Tasks get the logins of `services` alone."""

    def __init__(self, engine: Engine, services: Collection[Service] = ()) -> None:
        self._engine, self._services = engine, services

    def reading_kafka(self) -> Executors:
        return Executors(self._engine, [*self._services, "kafka"])

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_spark_error(error):
                raise
            lines = self._engine.project.redact(brief(error, limit=None)).splitlines() or [""]
            if other := next((line for line in lines if line.startswith(f"RuntimeError: {_OTHER_RELEASE}")), None):
                raise UsageError(
                    f"On the cluster, {other.partition(': ')[2]}, and this machine has {release()}. Install the same "
                    "release on both, or set ingest.cluster_records to null to keep all work in this process."
                ) from None
            raise TasksFailed(lines[-1].removeprefix("RuntimeError: ")[:500]) from None

    def tasks(self, count: int, work: Callable[[int], Iterable[Piece]]) -> DataFrame:
        """One task for each number below `count`. Each has its own copy of all that `work` refers to."""

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
            return (piece for batch in batches for number in batch["id"].to_pylist() for piece in work(number))

        with self._explaining():
            try:
                spark = self._engine.spark
            except LakehouseError as unusable:
                raise TasksFailed(str(unusable)) from None
            return spark.range(0, count, 1, max(1, count)).mapInArrow(_task(run, self._services), _COLUMNS)

    def gathered(self, slots: int, work: Callable[[int, Gathered], Iterable[Piece]], *sources: DataFrame) -> DataFrame:
        """One task for each slot below `slots` that the sources give a piece."""

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[Piece]:
            values: dict[int, Gathered] = defaultdict(lambda: defaultdict(list))
            for piece in _pieces_in(batches):
                if piece.name is None:
                    yield piece
                else:
                    values[piece.slot][piece.name].append(piece.value)
            for slot in list(values):
                yield from work(slot, values.pop(slot))

        with self._explaining():
            pieces = reduce(lambda one, other: one.union(other), sources)
            return pieces.repartitionById(slots, "slot").mapInArrow(_task(run, self._services), _COLUMNS)

    def results(self, plan: DataFrame) -> Iterator[Any]:
        """In the order of their slots. Each is unpacked when its turn comes."""
        with self._explaining():
            rows = plan.toArrow()
        contents = rows["content"]
        order = sorted(range(len(rows)), key=rows["slot"].to_pylist().__getitem__)
        return (pickle.loads(contents[index].as_buffer()).value for index in order)

    def each(self, count: int, work: Callable[[int], Any]) -> Iterator[Any]:
        """What `work` returns for each number below `count`."""
        if not count:
            return iter(())
        return self.results(self.tasks(count, lambda number: [Piece(number, None, work(number))]))

"""A table's own transform: SQL expressions, then a Python function."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, with_columns
from lakehouse_orchestration.core.columns import UPSERT, declared_columns, has_op
from lakehouse_orchestration.core.comparison import numbers, same_rows
from lakehouse_orchestration.ingest.transform_code import code_fingerprint, plain_source
from lakehouse_orchestration.quality.rules import explaining_failures
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.frames import SparkEvaluator, as_frame
from lakehouse_orchestration.spark.session import Engine, brief
from lakehouse_orchestration.tables.declaration import fingerprint
from lakehouse_orchestration.tables.progress import SilverProgress

# The column by which a function's rows are matched with those that it was given.
_RECORD = "_record"


@lru_cache(256)
def _module_of(file: Path, content: bytes) -> ModuleType:
    """It runs once for each content. Python's bytecode cache would miss an edit of the same size within a second."""
    module = ModuleType(f"lakehouse_transform_{file.stem}")
    module.__file__ = str(file)
    exec(compile(content, file, "exec", dont_inherit=True), vars(module))
    return module


class Transformer:
    def __init__(self, engine: Engine, table: Table) -> None:
        self.engine, self.table = engine, table

    def _error(self, problem: str) -> UsageError:
        key = "python" if self.table.transform.python else "arrow"
        return UsageError(f"{self.table.name}: transform.{key} ({self.table.transform.function}) {problem}")

    @cached_property
    def _function(self) -> Callable[[Any], Any]:
        """`transforms.py:mask` names a file in the project; `package.module:mask` may be installed instead."""
        module_name, _, name = (self.table.transform.function or "").rpartition(":")
        is_file = module_name.endswith(".py")
        file = self.engine.project.root / (module_name if is_file else f"{module_name.replace('.', '/')}.py")
        try:
            if file.exists() or is_file:
                module = _module_of(file, file.read_bytes())
            else:
                module = importlib.import_module(module_name)
            function: Callable[[Any], Any] = getattr(module, name)
        except Exception as error:  # A user's module can raise anything.
            raise self._error(f"does not load: {type(error).__name__}: {error}") from None
        return function

    def load(self) -> None:
        """Raises UsageError if the function's module cannot be run."""
        if self.table.transform.function:
            _ = self._function

    def labels(self, progress: SilverProgress) -> dict[str, str]:
        """The fingerprint of the function's code, with what stands for it in the table's shape. Empty with no function.

        Format 1 had the fingerprint of the function's own text there, which stays for as long as the code does.
        """
        root, function = self.engine.project.root, self.table.transform.function
        if not function:
            return {}
        try:
            code = code_fingerprint(root, function)
        except (OSError, SyntaxError, ValueError, ImportError) as error:
            raise self._error(f"does not load: {type(error).__name__}: {error}") from None
        stored = progress.shape.get("transform") or {}
        if progress.transform_labels or not (label := stored.get("python") or stored.get("arrow")):
            return {code: progress.transform_labels.get(code, code)}
        text = plain_source(root, function) or inspect.getsource(self._function)
        return {code: label if fingerprint(text) == label else code}

    def __call__(self, changes: pa.Table) -> pa.Table:
        """Transform the upserts. The changes stay in their order."""
        is_upsert = has_op(changes, UPSERT)
        if not (self.table.has_transform and is_upsert.any()):
            return changes
        upserts, columns = changes.filter(is_upsert), declared_columns(self.table)
        if expressions := self.table.transform.sql:
            # Importing sqlglot is left to the tables that need it.
            from lakehouse_orchestration.core.sql.evaluate import evaluate

            spark = SparkEvaluator(self.engine)
            with explaining_failures(self.table):
                derived = {n: evaluate(text, upserts, columns, columns[n], spark) for n, text in expressions.items()}
            upserts = with_columns(upserts, derived)
        if self.table.transform.function:
            upserts = with_columns(upserts, columns_of(self._called(upserts.select(list(columns)))))
        order = np.argsort(np.argsort(~is_upsert, kind="stable"))
        return upserts if is_upsert.all() else pa.concat_tables([upserts, changes.filter(~is_upsert)]).take(order)

    def _called(self, rows: pa.Table) -> pa.Table:
        table, function, columns = self.table, self._function, declared_columns(self.table)
        given = rows.append_column(_RECORD, pa.array(np.arange(len(rows))))
        frame = as_frame(self.engine.spark, given) if table.transform.python else None
        try:
            result = function(given if frame is None else frame)
            names = result.column_names if frame is None else result.columns
        except Exception as error:  # As above.
            raise self._error(f"failed: {type(error).__name__}: {brief(error)}") from None
        if lost := [name for name in given.column_names if name not in names]:
            raise self._error(f"must return every column that it is given; it lost {', '.join(lost)}")
        if frame is not None:
            typed = (f"CAST({sql.name(name)} AS {kind}) AS {sql.name(name)}" for name, kind in columns.items())
            result = result.selectExpr(*typed, _RECORD).toArrow()
        places = numbers(result[_RECORD], -1)
        order = np.argsort(places)
        try:
            result = shaped(columns, columns_of(result.take(order)), len(result))
        except (pa.ArrowException, AttributeError) as error:
            raise self._error(
                f"returned a column that does not fit its declared type: {type(error).__name__}"
            ) from None
        is_each_once = np.array_equal(places[order], np.arange(len(rows)))
        if not (is_each_once and same_rows(result, rows, [*table.identity, *table.order_by]).all()):
            raise self._error("must return one row for each row, with its key unchanged. To drop rows, use a rule.")
        return result

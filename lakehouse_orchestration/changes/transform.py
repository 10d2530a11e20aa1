"""A table's own transform: SQL expressions, then a Python function."""

from __future__ import annotations

import importlib.util
import inspect
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.session import brief
from lakehouse_orchestration.project.errors import UsageError
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Transformer:
    def __init__(self, table: Table, root: Path) -> None:
        self.table = table
        self.root = root
        self.is_set = bool(table.transform.sql or table.transform.python)

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self.table.name}: transform.python ({self.table.transform.python}) {problem}")

    @cached_property
    def function(self) -> Callable[[DataFrame], DataFrame]:
        """`transforms.py:mask` names a file in the project; `package.module:mask` may be installed instead."""
        module_name, _, name = (self.table.transform.python or "").rpartition(":")
        file = self.root / (module_name if module_name.endswith(".py") else f"{module_name.replace('.', '/')}.py")
        try:
            if file.exists() or module_name.endswith(".py"):
                spec = importlib.util.spec_from_file_location(f"lakehouse_transform_{file.stem}", file)
                assert spec and spec.loader
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
            else:
                module = importlib.import_module(module_name)
            function: Callable[[DataFrame], DataFrame] = getattr(module, name)
        except Exception as error:  # A user's module can raise anything.
            raise self._error(f"does not load: {type(error).__name__}: {error}") from None
        return function

    @property
    def python_source(self) -> str | None:
        return inspect.getsource(self.function) if self.table.transform.python else None

    def __call__(self, changes: DataFrame) -> DataFrame:
        """Transform the upserts."""
        table = self.table
        derived = {
            name: (
                f"if({schema.IS_UPSERT}, CAST({sql.enclosed(expression)} AS "
                f"{table.columns[name].type}), {sql.name(name)})"
            )
            for name, expression in table.transform.sql.items()
        }
        changes = keyed.replaced(changes, derived) if derived else changes
        if not table.transform.python:
            return changes
        changes = changes.localCheckpoint()
        return self._call(changes.where(schema.IS_UPSERT)).unionByName(changes.where(f"NOT _op <=> '{schema.UPSERT}'"))

    def _call(self, upserts: DataFrame) -> DataFrame:
        table, function = self.table, self.function
        fixed = [*table.identity, *table.order_by]
        own = [name for name in upserts.columns if name not in table.columns]
        packed = upserts.selectExpr(
            *map(sql.name, table.columns), f"struct({sql.names(dict.fromkeys([*own, *fixed]))}) AS _record"
        )
        try:
            result = function(packed)
            lost = [name for name in [*table.columns, "_record"] if name not in result.columns]
        except Exception as error:  # As above.
            raise self._error(f"failed: {type(error).__name__}: {brief(error)}") from None
        if lost:
            raise self._error(f"must return every column that it is given; it lost {', '.join(lost)}")
        result = result.localCheckpoint()
        moved = sql.any_of(f"NOT {sql.name(name)} <=> _record.{sql.name(name)}" for name in fixed)
        count, distinct, changed = result.selectExpr(
            "count(*)", "count(DISTINCT _record._position)", f"count_if({moved})"
        ).collect()[0]
        if changed or not count == distinct == upserts.count():
            raise self._error("must return one row for each row, with its key unchanged. To drop rows, use a rule.")
        declared = schema.shaped(schema.declared_columns(table), schema.kept(list(table.columns)))
        return result.selectExpr(*declared, *(f"_record.{name} AS {name}" for name in own))

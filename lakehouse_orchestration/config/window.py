"""The model of a windowed aggregate in a table file."""

from __future__ import annotations

from typing import Self

from pydantic import Field, model_validator

from lakehouse_orchestration.config.sql_names import mentioned
from lakehouse_orchestration.config.units import Names, Seconds
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared

BOUNDS = ("window_start", "window_end")
MAX_OVERLAP = 100


class Sliding(Declared):
    size: Seconds = Field(ge=1, description="The length of each window.")
    every: Seconds = Field(ge=1, description="How often one starts.")

    @model_validator(mode="after")
    def _overlaps(self) -> Self:
        if not self.every <= self.size <= self.every * MAX_OVERLAP:
            raise Misdeclared(f"should be at least 1/{MAX_OVERLAP} of 'size', and at most 'size'", "every")
        return self


class Window(Declared):
    time: str = Field(description="The timestamp column with a row's event time.")
    tumbling: Seconds | None = Field(None, ge=1, description="The length of windows that do not overlap.")
    sliding: Sliding | None = Field(None, description="Windows of one size that start at a shorter interval.")
    session: Seconds | None = Field(None, ge=1, description="The gap that ends a session.")
    watermark: Seconds = Field(
        600, description="How far a row's time may be behind the newest row's, and still be counted."
    )
    by: Names = Field([], description="The columns to group by.")
    aggregates: dict[str, str] = Field(min_length=1, description="SQL aggregates by the name of their column.")
    description: str | None = Field(None, description="Shown in Dagster.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.tumbling, self.sliding, self.session].count(None) != 2:
            raise Misdeclared("give one of 'tumbling', 'sliding' and 'session'")
        if self.session and not self.by:
            raise Misdeclared("needs 'by': the columns that say whose session a row belongs to", "session")
        for name, text in self.aggregates.items():
            if mentioned(text, ["distinct"]):
                raise Misdeclared("a stream has no DISTINCT; use approx_count_distinct", "aggregates", name)
        names = [name.lower() for name in (*BOUNDS, *self.by, *self.aggregates)]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise Misdeclared(f"two columns would be called '{name}'", "aggregates")
        return self

"""The models of what a table file says about quality."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from lakehouse_orchestration.config.units import Seconds
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared

CHECK_NAME = r"^[A-Za-z][A-Za-z0-9_]*$"


class Rule(Declared):
    name: str = Field(pattern=CHECK_NAME, description="The rule's name. Its asset check is `rule_NAME`.")
    sql: str = Field(min_length=1, description="A condition on a row. NULL passes.")
    on_fail: Literal["quarantine", "drop", "warn", "block"] = Field(
        "quarantine", description="What becomes of a row that fails."
    )
    description: str | None = Field(None, description="Shown on its check.")


class Expectation(Declared):
    """A Great Expectations expectation, or a suite file. Keys not named here are its arguments."""

    model_config = ConfigDict(extra="allow")

    type: str | None = Field(
        None, description="The type of an expectation of Great Expectations. Its arguments go beside this key."
    )
    suite: str | None = Field(None, description="Instead of a type: the JSON file of an expectation suite.")
    name: str | None = Field(
        None, pattern=CHECK_NAME, description="The name of its asset check. Defaults to its type and column."
    )
    on_fail: Literal["warn", "block"] = Field("warn", description="`block` holds the batch back.")
    scope: Literal["batch", "table"] = Field(
        "batch", description="The batch before its MERGE, or the whole table after it."
    )

    @model_validator(mode="after")
    def _type_or_suite(self) -> Self:
        if (self.type is None) == (self.suite is None):
            raise Misdeclared("give either 'type' (an expectation's name) or 'suite' (a suite file)")
        if self.suite and self.arguments:
            key = next(iter(self.arguments))
            raise Misdeclared(f"unknown key '{key}'; a suite takes on_fail and scope", key)
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Bounds(Declared):
    """When the built-in checks warn."""

    max_quarantined_share: float = Field(
        0.01, ge=0, le=1, description="The largest share of all records that may be in quarantine."
    )
    max_lag: Seconds = Field(600, description="The largest age of the oldest record that silver has not applied.")
    reference_grace: Seconds = Field(
        300, description="How long a row may wait for the row that it `references` to arrive."
    )

"""The model of who may read what."""

from __future__ import annotations

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, model_validator

from lakehouse_orchestration.config.units import Names
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared, nearest

SCHEMAS = ("bronze", "silver", "quarantine", "gold", "training", "audit", "converted")
# The others hold raw values, or what people did, so only a grant that names them opens them.
EVERYTHING = ("silver", "gold")
HASH = "hash"
# The table that holds the key of that mask.
MASK_KEY = "audit.mask_key"


class Grant(Declared):
    rows: str | None = Field(
        None, min_length=1, description="A SQL condition. The role sees only the rows that meet it."
    )
    masks: dict[str, str | None] = Field(
        {}, description="A mask for each column: `null`, `hash`, or an expression in Trino's SQL."
    )

    inherit: bool = Field(
        True, description="Whether a gold model also gets the masks and filters of the tables that it is built from."
    )

    @model_validator(mode="wrap")
    @classmethod
    def _no_empty_filter(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """Elsewhere an empty value is one left out. Here that would show every row."""
        if isinstance(data, dict) and data.get("rows", "given") is None:
            raise Misdeclared("is empty; give a condition, or remove the key to show all rows", "rows")
        return validate(data)

    @property
    def is_restricted(self) -> bool:
        return bool(self.rows or self.masks)


# For a table that one of the role's patterns would open.
CLOSED = Grant(rows="false")


def _by_table(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: grant or {} for name, grant in given.items()}
    names = given if isinstance(given, list) else [given]
    return {name: {} for name in names} if all(isinstance(name, str) for name in names) else given


class Role(Declared):
    users: Names = Field([], description="Trino's users.")
    groups: Names = Field([], description="Trino's groups.")
    principals: Names = Field([], description="The ARNs of IAM roles and users, for Lake Formation.")
    tables: Annotated[
        dict[str, Grant], BeforeValidator(_by_table, json_schema_input_type=str | list[str] | dict[str, Grant | None])
    ] = Field(description="What it may read: `SCHEMA.TABLE`, `SCHEMA.*`, or `*` for all of silver and gold.")

    @model_validator(mode="after")
    def _names_are_sound(self) -> Self:
        if not (self.users or self.groups or self.principals):
            raise Misdeclared("say who has this role, with 'users', 'groups' or 'principals'")
        for name, grant in self.tables.items():
            found = re.fullmatch(r"\*|(\w+)\.(\*|[a-z0-9_]+)", name)
            if not found:
                raise Misdeclared("expected SCHEMA.TABLE, SCHEMA.* or *, in lower case", "tables", name)
            if found[1] and found[1] not in SCHEMAS:
                raise Misdeclared(f"no schema '{found[1]}'; {nearest(found[1], SCHEMAS)}", "tables", name)
            if name == MASK_KEY:
                raise Misdeclared("whoever reads this key can undo the hash masks; remove it", "tables", name)
            if grant.is_restricted and "*" in name:
                raise Misdeclared("'rows' and 'masks' are for one table; name it", "tables", name)
        return self


class AccessSettings(Declared):
    roles: dict[str, Role] = Field({}, description="The roles, by name. Whoever has no role can read nothing.")
    writers: Names = Field([], description="The ARNs that runs use. Lake Formation lets them register tables.")
    location_role: str | None = Field(
        None,
        description="The role through which Lake Formation reads the storage. Defaults to its service-linked role.",
    )

    @model_validator(mode="after")
    def _plain_names(self) -> Self:
        for name in self.roles:
            if not re.fullmatch(r"[a-z][a-z0-9_]{0,49}", name):
                raise Misdeclared("start with a letter, and use only a-z, digits and _", "roles", name)
        return self

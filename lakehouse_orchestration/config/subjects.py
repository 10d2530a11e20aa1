"""Whose rows a table holds, where only its `references` say so."""

from __future__ import annotations

from collections.abc import Mapping

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import INTEGER_DIGITS


def link_kind(parent: str, column: str) -> str:
    """The kind of subject that stands for an erased person's rows in another table."""
    return f"{parent}@{column}"


def is_link(kind: str) -> bool:
    return "@" in kind


def with_linked_subjects(tables: Mapping[str, Table]) -> dict[str, Table]:
    """A table that gives no `subject` belongs to whoever its parents' rows do. `subject: {}` makes it nobody's."""
    found = dict(tables)
    for _ in tables:
        linked = {
            name: subject
            for name, table in tables.items()
            if "subject" not in table.model_fields_set and table.source.format != "canal"
            if (subject := _links_of(table, found)) != found[name].subject
        }
        if not linked:
            break
        found |= {name: tables[name].model_copy(update={"subject": subject}) for name, subject in linked.items()}
    return found


def _links_of(table: Table, tables: Mapping[str, Table]) -> dict[str, str]:
    def is_plain(own: Table, column: str) -> bool:
        return column not in own.transform.sql and own.columns[column].type in ("string", *INTEGER_DIGITS)

    found: dict[str, str] = {}
    for column, (parent_name, referenced) in table.references.items():
        parent = tables[parent_name]
        if parent_name != table.name and parent.subject and is_plain(table, column) and is_plain(parent, referenced):
            kind = next((kind for kind, own in parent.subject.items() if own == referenced), None)
            # Of two columns that refer to one table, such as a sender and a recipient, the first is the owner.
            found.setdefault(link_kind(parent_name, referenced) if kind is None else kind, column)
    return found


def referenced_columns(table: str, tables: Mapping[str, Table]) -> list[str]:
    """Those by which other tables' rows belong to the owners of this one's."""
    links = (kind.partition("@") for other in tables.values() for kind in other.subject if is_link(kind))
    return sorted({column for parent, _, column in links if parent == table})


def parents_first(tables: Mapping[str, Table]) -> list[str]:
    def depth(name: str, below: tuple[str, ...]) -> int:
        parents = {kind.partition("@")[0] for kind in tables[name].subject if is_link(kind)} - {name, *below}
        return 1 + max((depth(parent, (name, *below)) for parent in parents if parent in tables), default=0)

    return sorted(tables, key=lambda name: depth(name, ()))

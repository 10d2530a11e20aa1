"""Which masks and row filter the result of a query needs, so that it shows no more than its tables do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.qualify import qualify

from lakehouse_orchestration.config.access import HASH, Grant


class CannotTell(Exception):
    """Its message is the reason."""


def _name_of(table: exp.Table) -> str:
    return f"{table.db}.{table.name}".lower()


def _traced(query: str, columns: Mapping[str, Sequence[str]]) -> tuple[exp.Query, dict[str, Node]]:
    schema: dict[str, Any] = {}
    for name, own in columns.items():
        schema.setdefault(name.split(".")[0], {})[name.split(".")[1]] = dict.fromkeys(own, "unknown")
    try:
        tree = qualify(sqlglot.parse_one(query, read="spark"), schema=schema, dialect="spark")
        if not isinstance(tree, exp.Query) or any(each.is_star for each in tree.find_all(exp.Select)):
            raise CannotTell("its columns are not known")
        return tree, {name: lineage(name, tree, schema, dialect="spark") for name in tree.named_selects}
    except sqlglot.errors.SqlglotError as error:
        raise CannotTell(f"its SQL cannot be traced: {str(error).splitlines()[0][:100]}") from None


def result_columns(query: str, columns: Mapping[str, Sequence[str]]) -> list[str]:
    return list(_traced(query, columns)[1])


def inherited(query: str, columns: Mapping[str, Sequence[str]], restricted: Mapping[str, Grant]) -> Grant:
    """`columns` has each table that the query may read, and `restricted` those with masks or a filter, by SQL name."""
    tree, origins = _traced(query, columns)
    uses = _uses(tree, {each.alias_or_name: each.this for each in tree.find_all(exp.CTE)}, ())
    if unknown := uses.keys() - columns.keys():
        raise CannotTell(f"it reads {min(unknown)}, whose columns are not known")
    if tree.find(exp.TableColumn) or any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star)):
        raise CannotTell("it takes a whole row as one value")
    own = {name: grant for name, grant in restricted.items() if name in uses}
    conditions = [_condition(tree, origins, name, grant.rows, uses[name]) for name, grant in own.items() if grant.rows]
    rows = " AND ".join(f"({each})" if len(conditions) > 1 else each for each in conditions)
    if any(name.startswith("_col_") for name in _masks(origins, own)):
        raise CannotTell("a column that needs a mask has no name")
    return Grant(masks=_masks(origins, own)).model_copy(update={"rows": rows or None})


def _uses(query: exp.Expr, ctes: Mapping[str, exp.Expr], inside: tuple[str, ...]) -> Counter[str]:
    """How often each table is read, through common table expressions too."""
    found = Counter[str]()
    for table in (
        each for each in query.walk(prune=lambda node: isinstance(node, exp.With)) if isinstance(each, exp.Table)
    ):
        if table.db or table.name not in ctes:
            found[_name_of(table)] += 1
        elif table.name in inside:
            raise CannotTell("it is recursive")
        else:
            found += _uses(ctes[table.name], ctes, (*inside, table.name))
    return found


def _sources(node: Node) -> set[tuple[str, str]]:
    """The tables' columns that a value rests on."""
    found = set()
    for step in node.walk():
        if isinstance(step.expression, exp.Placeholder):
            raise CannotTell(f"the origin of {node.name} is not known")
        if isinstance(step.expression, exp.Table):
            found.add((_name_of(step.expression), sqlglot.parse_one(step.name).name.lower()))
    return found


def _is_passed_on(node: Node) -> bool:
    steps = list(node.walk())
    return all(len(each.downstream) == 1 and isinstance(each.expression.unalias(), exp.Column) for each in steps[:-1])


def _masks(origins: Mapping[str, Node], restricted: Mapping[str, Grant]) -> dict[str, str | None]:
    """A hash stays a hash where the value is passed on as it is. Whatever else rests on a masked column is NULL."""
    masked = {(table, name.lower()): mask for table, grant in restricted.items() for name, mask in grant.masks.items()}
    found = {}
    for name, node in origins.items():
        if own := [masked[source] for source in _sources(node) if source in masked]:
            found[name] = HASH if own == [HASH] and _is_passed_on(node) else None
    return found


def _condition(tree: exp.Expr, origins: Mapping[str, Node], table: str, condition: str, uses: int) -> str:
    """The table's filter, on the result's own names for its columns."""
    if uses > 1 or tree.find(exp.Window, exp.Pivot):
        raise CannotTell(f"one of its rows may combine several rows of {table}, which has a row filter")
    passed = {source: name for name, node in origins.items() if _is_passed_on(node) for source in _sources(node)}
    try:
        parsed = sqlglot.parse_one(condition, read="trino")
    except sqlglot.errors.SqlglotError:
        raise CannotTell(f"the row filter of {table} cannot be read") from None
    if parsed.find(exp.Select):
        raise CannotTell(f"the row filter of {table} has a subquery")
    for column in parsed.find_all(exp.Column):
        first = column.parts[0]
        if (name := passed.get((table, first.name.lower()))) is None:
            raise CannotTell(f"it does not pass on {first.name}, which the row filter of {table} needs")
        first.replace(exp.to_identifier(name, quoted=True))
    return parsed.sql("trino")

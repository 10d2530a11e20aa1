"""The names that a SQL expression uses, found without a JVM."""

import re
from collections.abc import Iterable

_SQL_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`((?:[^`]|``)+)`|(\w+)""")


def mentioned(sql: str, names: Iterable[str]) -> list[str]:
    """Those of `names` that a SQL expression uses as identifiers."""
    words = {(quoted.replace("``", "`") or bare).lower() for quoted, bare in _SQL_TOKEN.findall(sql)}
    return [name for name in names if name.lower() in words]


def undeclared_types(sql: str, declared: Iterable[str]) -> dict[str, str]:
    """The names in an expression that are no declared column, each with the type that its use suggests.

    Empty for an expression that sqlglot cannot parse; Spark then has the last word.
    """
    import sqlglot
    from sqlglot import exp

    known = {name.lower() for name in declared}
    try:
        tree = sqlglot.parse_one(sql, read="spark")
    except sqlglot.errors.SqlglotError:
        return {}
    known |= {parameter.name.lower() for function in tree.find_all(exp.Lambda) for parameter in function.expressions}
    found = {}
    for column in tree.find_all(exp.Column):
        name, user = column.parts[0].name, column.parent
        if name.lower() in known:
            continue
        literal = user.find(exp.Literal, exp.Boolean) if user else None
        if user is None or isinstance(user, exp.Connector | exp.Not) or isinstance(literal, exp.Boolean):
            found[name] = "boolean"
        else:
            found[name] = "double" if isinstance(user, exp.Predicate) and literal and literal.is_number else "string"
    return found

"""Turns Spark SQL into an `Expression`, or says which part of it needs Spark."""

from __future__ import annotations

import datetime
import inspect
import itertools
import re
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import TokenType, exp
from sqlglot.dialects import Spark
from sqlglot.errors import SqlglotError

from lakehouse_orchestration.config.types import DataType, parse_type
from lakehouse_orchestration.core.comparison import same_values
from lakehouse_orchestration.core.sql import functions, operators
from lakehouse_orchestration.core.sql.expression import (
    BOOLEAN,
    STRING,
    VOID,
    Expression,
    NeedsSpark,
    alike,
    call,
    cast,
    literal,
    number_literal,
)

_COMPARISONS = {
    exp.EQ: pc.equal,
    exp.NEQ: pc.not_equal,
    exp.LT: pc.less,
    exp.LTE: pc.less_equal,
    exp.GT: pc.greater,
    exp.GTE: pc.greater_equal,
}
_ARITHMETIC = {exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply"}
_SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86400}
_CALL = "call_"
_BEFORE_PARENTHESES = ("cast", "decimal", "and", "or", "not", "in", "between", "case", "when", "then", "else", "from")
# Words that sqlglot takes from other dialects, and escapes that it reads otherwise than Spark.
_FOREIGN = re.compile(r"(?i)\b(?:isnull|notnull|symmetric|escape|unknown|format)\b(?!`)|\\[^\\'\"nt]|''|\"\"|\$\{|~~")


def _parsed(sql: str) -> Any:
    """Each call stays as it is written, since sqlglot gives other dialects' names and defaults to many functions."""
    dialect = Spark()
    tokens = dialect.tokenize(sql)
    for token, following in itertools.pairwise(tokens):
        name = token.text.lower()
        if following.token_type == TokenType.L_PAREN and name.isidentifier() and name not in _BEFORE_PARENTHESES:
            token.token_type, token.text = TokenType.VAR, f"{_CALL}{name}"
    (tree,) = dialect.parser().parse(tokens, sql)
    return tree


def translate(sql: str, columns: Mapping[str, DataType], kind: DataType | None = None) -> Expression:
    """With a `kind`, the result is cast to it. Raises NeedsSpark."""
    found = _translated(sql, tuple(columns.items()), kind)
    if isinstance(found, str):
        raise NeedsSpark(found)
    return found


@lru_cache(4096)
def _translated(sql: str, columns: tuple[tuple[str, DataType], ...], kind: DataType | None) -> Expression | str:
    try:
        if foreign := _FOREIGN.search(re.sub(r"\\\\|(?<![\w'])''(?![\w'])", " ", sql)):
            raise NeedsSpark(foreign[0])
        found = _Translator(dict(columns)).of(_parsed(sql))
        return found if kind is None else cast(found, kind)
    except NeedsSpark as part:
        return str(part)
    except (SqlglotError, ValueError, RecursionError):
        return "syntax that only Spark can read"


class _Translator:
    def __init__(self, columns: Mapping[str, DataType]) -> None:
        self._columns = columns

    def of(self, node: Any) -> Expression:
        match node:
            case exp.Paren():
                return self.of(node.this)
            case exp.Column() if not node.is_star:
                return self._column([part.name for part in node.parts])
            case exp.Null():
                return literal(None, VOID)
            case exp.Boolean():
                return literal(node.this, BOOLEAN)
            case exp.Literal():
                return literal(node.this, STRING) if node.is_string else number_literal(node.this)
            case exp.Neg() if isinstance(node.this, exp.Literal) and node.this.is_number:
                return number_literal(f"-{node.this.this}")
            case exp.Neg():
                return operators.signed("negate", self.of(node.this))
            case exp.And() | exp.Or():
                return operators.connect(self.of(node.left), self.of(node.right), is_or=isinstance(node, exp.Or))
            case exp.Not():
                return operators.negation(self.of(node.this))
            case exp.Predicate():
                found = self._predicate(node)
                return operators.negation(found) if node.args.get("negate") else found
            case exp.Add() | exp.Sub() if isinstance(node.right, exp.Interval):
                return self._shifted(self.of(node.left), node.right, -1 if isinstance(node, exp.Sub) else 1)
            case exp.Add() | exp.Sub() | exp.Mul():
                return operators.arithmetic(_ARITHMETIC[type(node)], self.of(node.left), self.of(node.right))
            case exp.Div() | exp.Mod():
                return operators.divide(self.of(node.left), self.of(node.right), is_remainder=isinstance(node, exp.Mod))
            case exp.DPipe():
                return self._call("concat", [node.left, node.right])
            case exp.Case() if node.this is None:
                branches = node.args["ifs"]
                results = [*(each.args["true"] for each in branches), node.args.get("default") or exp.Null()]
                return operators.case([self.of(each.this) for each in branches], list(map(self.of, results)))
            case exp.Cast() if not node.to.is_type("char", "varchar"):
                # The result is no literal, whose own digits would count in decimal arithmetic.
                found = cast(self.of(node.this), parse_type(node.to.sql("spark")))
                return Expression(found.kind, found.run)
            case exp.CurrentDate() | exp.CurrentTimestamp() if node.this is None:
                return self._call(node.sql_name().lower(), [])
            case exp.Anonymous():
                return self._call(node.name.removeprefix(_CALL), node.expressions)
        raise NeedsSpark(node.sql("spark")[:60] if node else "an empty expression")

    def _column(self, path: list[str]) -> Expression:
        kind, names = DataType("struct", children=tuple(self._columns.items())), []
        for part in path:
            found = next((child for child in kind.children if child[0].lower() == part.lower()), None)
            if found is None or kind.name != "struct":
                raise NeedsSpark(f"the name {'.'.join(path)}")
            names.append(found[0])
            kind = found[1]
        return Expression(
            kind, lambda rows: reduce(lambda own, n: pc.struct_field(own, [n]), names[1:], rows[names[0]])
        )

    def _call(self, name: str, arguments: list[Any]) -> Expression:
        try:
            inspect.signature(functions.FUNCTIONS[name]).bind(*arguments)
        except (KeyError, TypeError):
            raise NeedsSpark(f"the function {name}") from None
        return functions.FUNCTIONS[name](*map(self.of, arguments))

    def _operand(self, node: Any) -> Expression:
        if isinstance(node, exp.Predicate | exp.Not):
            # sqlglot and Spark would group `a = b IS NULL` differently.
            raise NeedsSpark("a condition on a condition with no parentheses")
        return self.of(node)

    def _predicate(self, node: Any) -> Expression:
        value, other = self._operand(node.this), node.args.get("expression")
        match node:
            case exp.EQ() | exp.NEQ() | exp.LT() | exp.LTE() | exp.GT() | exp.GTE():
                return operators.compare(_COMPARISONS[type(node)], value, self._operand(other))
            case exp.NullSafeEQ() | exp.NullSafeNEQ():
                same = call(
                    BOOLEAN, lambda *sides: pa.array(same_values(*sides)), *alike([value, self._operand(other)])
                )
                return same if isinstance(node, exp.NullSafeEQ) else operators.negation(same)
            case exp.Is() if isinstance(other, exp.Null):
                return operators.is_null(value)
            case exp.Is() if isinstance(other, exp.Boolean):
                is_equal = operators.compare(pc.equal, operators.condition(value), self.of(other))
                return operators.coalesce(is_equal, literal(False, BOOLEAN))
            case exp.Between():
                above = operators.compare(pc.greater_equal, value, self._operand(node.args["low"]))
                below = operators.compare(pc.less_equal, value, self._operand(node.args["high"]))
                return operators.connect(above, below, is_or=False)
            case exp.In() if 0 < len(node.expressions) <= 1000:
                value, *choices = alike([value, *map(self.of, node.expressions)])
                tests = [operators.compare(pc.equal, value, choice) for choice in choices]
                return reduce(lambda one, other: operators.connect(one, other, is_or=True), tests)
            case exp.Like():
                return functions.like(value, self._operand(other))
            case exp.RegexpLike():
                return functions.rlike(value, self._operand(other))
        raise NeedsSpark(node.sql("spark")[:60])

    def _shifted(self, time: Expression, interval: Any, sign: int) -> Expression:
        unit = interval.text("unit").upper().removesuffix("S")
        is_plain = isinstance(interval.this, exp.Literal) and re.fullmatch(r"\d{1,6}", interval.name)
        if not (
            is_plain
            and unit in _SECONDS
            and (time.kind.name.startswith("timestamp") or (time.kind.name, unit) == ("date", "DAY"))
        ):
            raise NeedsSpark(interval.sql("spark"))
        step = datetime.timedelta(seconds=sign * int(interval.name) * _SECONDS[unit])
        return call(time.kind, lambda times: pc.add(times, pa.scalar(step)).cast(times.type), time)

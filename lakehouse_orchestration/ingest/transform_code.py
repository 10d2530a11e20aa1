"""Finds a transform function's code, and tells whether that has changed, without running any of it."""

from __future__ import annotations

import ast
import importlib.util
import inspect
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from lakehouse_orchestration.tables.declaration import fingerprint

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def module_file(root: Path, module: str) -> tuple[Path, Path]:
    """Its file, and the folder that its imports start from. It is in the project, or else installed."""
    file = root / (module if module.endswith(".py") else f"{module.replace('.', '/')}.py")
    if file.exists() or module.endswith(".py"):
        return file, root
    if (spec := importlib.util.find_spec(module)) is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named '{module}'")
    file = Path(spec.origin)
    return file, file.parents[module.count(".") + (file.name == "__init__.py")]


@lru_cache(64)
def _parsed(content: bytes) -> list[ast.stmt]:
    return ast.parse(content).body


def _plain(node: Any) -> Any:
    """Without comments, docstrings or layout, and alike in each version of Python, which `ast.dump` is not."""
    if isinstance(node, list):
        return [
            _plain(each) for each in node if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        ]
    if not isinstance(node, ast.AST):
        return repr(node)
    return [type(node).__name__, {name: _plain(own) for name, own in ast.iter_fields(node) if own not in (None, [])}]


def _names_in(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _sets(statement: ast.stmt) -> set[str]:
    """The names whose values a statement of the module may set or change. `*` stands for any."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.If) and "__name__" in _names_in(statement):
        return set()
    inside = list(ast.walk(statement))
    found = {(node.asname or node.name).partition(".")[0] for node in inside if isinstance(node, ast.alias)}
    found |= {node.name for node in inside if isinstance(node, _DEFINITIONS)}
    targets: Any = getattr(statement, "targets", None) or [getattr(statement, "target", None) or statement]
    return found | {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


@lru_cache(64)
def _used(content: bytes, name: str) -> tuple[list[ast.stmt], str]:
    """The statements that a name rests on, and their fingerprint."""
    wanted, used = {name, "*"}, list[ast.stmt]()
    while (found := [each for each in _parsed(content) if _sets(each) & wanted]) != used:
        used, wanted = found, wanted.union(*map(_names_in, found))
    # Of an import, only the names that are used count.
    imported = [
        [getattr(each, "module", None), alias.name, alias.asname]
        for each in used
        if isinstance(each, ast.Import | ast.ImportFrom)
        for alias in each.names
        if (alias.asname or alias.name).partition(".")[0] in wanted
    ]
    others = [each for each in used if not isinstance(each, ast.Import | ast.ImportFrom)]
    return used, fingerprint([sorted(imported, key=str), _plain(others)])


def _imported_files(statements: list[ast.stmt], file: Path, top: Path, package: str | None) -> Iterator[Path]:
    """Those of the user's own. A library's version is no part of the code."""
    for node in (
        node for each in statements for node in ast.walk(each) if isinstance(node, ast.Import | ast.ImportFrom)
    ):
        module, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
        for name in (module, *(f"{module}.{alias.name}".lstrip(".") for alias in node.names)):
            if name and (level or package in (None, name.partition(".")[0])):
                place = (file.parents[level - 1] if level else top) / name.replace(".", "/")
                yield from filter(Path.is_file, (place.with_name(f"{place.name}.py"), place / "__init__.py"))


def code_fingerprint(root: Path, function: str) -> str:
    """It changes with the function, with what that uses in its module, and with the user's modules that it imports."""
    module, _, name = function.rpartition(":")
    file, top = module_file(root, module)
    used, own = _used(file.read_bytes(), name)
    package, seen, others = None if top == root else module.partition(".")[0], {file}, []
    waiting = list(_imported_files(used, file, top, package))
    for other in waiting:
        if other not in seen:
            seen.add(other)
            others.append(_plain(statements := _parsed(other.read_bytes())))
            waiting += _imported_files(statements, other, top, package)
    return fingerprint([own, others])


def plain_source(root: Path, function: str) -> str | None:
    """What `inspect.getsource` gives, if the function is an undecorated `def` of its module."""
    module, _, name = function.rpartition(":")
    content = module_file(root, module)[0].read_bytes()
    last = next((each for each in reversed(_parsed(content)) if name in _sets(each)), None)
    if not isinstance(last, ast.FunctionDef) or last.decorator_list:
        return None
    lines = f"{importlib.util.decode_source(content).removesuffix(chr(10))}\n".split("\n")[last.lineno - 1 : -1]
    return "".join(inspect.getblock([f"{line}\n" for line in lines]))

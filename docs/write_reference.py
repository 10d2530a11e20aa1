"""`make docs`: writes the tables of reference.md from the commands and models themselves."""

import pathlib
import re
import typing

import typer.main
from pydantic import BaseModel

from lakehouse_orchestration.cli.main import app
from lakehouse_orchestration.config import units
from lakehouse_orchestration.config.column import SourceEncoding
from lakehouse_orchestration.config.settings import Settings
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.monitoring.metrics import METRICS

PAGE = pathlib.Path(__file__).with_name("reference.md")


def table(names, rows):
    lines = [names, ["---"] * len(names), *([cell.replace("|", "\\|") for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def commands(group, words=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
            continue
        given = [each for each in command.params if each.param_type_name == "argument"]
        usage = " ".join([*words, name, *(each.metavar or each.name.upper() for each in given)])
        options = [f"`{(each.secondary_opts or each.opts)[0]}`" for each in command.params if each not in given]
        yield f"`{usage}`", " ".join(options), " ".join(command.help.partition("\n\n")[0].split())


def parts(annotation):
    yield annotation
    for inner in typing.get_args(annotation):
        yield from parts(inner)


def default(field):
    value, checks = field.default, {getattr(each, "func", None) for each in field.metadata}
    if field.is_required():
        return "required"
    if value in (None, [], {}) or isinstance(value, BaseModel):
        return ""
    if units.seconds in checks:
        unit, size = next(each for each in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if value % each[1] == 0)
        return f"`{value // size}{unit}`"
    if isinstance(value, int) and value >= 1 << 20 and value % (1 << 20) == 0:
        return f"`{value >> 20}MB`"
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def keys(model, prefix=""):
    own_first = sorted(model.model_fields.items(), key=lambda each: each[0] not in model.__annotations__)
    for name, field in (each for each in own_first if (model, each[0]) != (Table, "name")):
        key, found = prefix + (field.alias or name), list(parts(field.annotation))
        words = [word for each in found if typing.get_origin(each) is typing.Literal for word in typing.get_args(each)]
        choices = f" One of {', '.join(f'`{word}`' for word in words)}." if words and name != "start" else ""
        assert field.description, f"{key} has no description"
        yield f"`{key}`", default(field), field.description + choices
        for inner in (each for each in found if isinstance(each, type) and issubclass(each, BaseModel)):
            step = {dict: ".NAME.", list: "[]."}.get(typing.get_origin(field.annotation), ".")
            yield from keys(inner, key + step) if inner is not SourceEncoding else ()


def written():
    sections = {
        "commands": table(["`lakehouse …`", "options", "does"], commands(typer.main.get_command(app))),
        "settings": table(["key", "default", "meaning"], keys(Settings)),
        "table": table(["key", "default", "meaning"], keys(Table)),
        "metrics": table(["metric", "meaning"], ([f"`{name}`", meaning] for name, meaning in METRICS.items())),
    }
    return re.sub(
        r"(<!-- make docs: (\w+) -->\n\n)(\|.*\n)*", lambda found: found[1] + sections[found[2]], PAGE.read_text()
    )


if __name__ == "__main__":
    PAGE.write_text(written())

"""The manual says what the product does: its reference, its examples, its links, and the commands' own help."""

import os
import pathlib
import re
import runpy
import subprocess
import sys

import jsonschema
import pytest
import typer.main
from ruamel.yaml import YAML
from typer.testing import CliRunner

from lakehouse_orchestration.cli.main import app
from lakehouse_orchestration.config.json_schemas import settings_schema, table_schema

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_reference_is_what_make_docs_writes():
    assert runpy.run_path(ROOT / "docs/write_reference.py")["written"]() == (ROOT / "docs/reference.md").read_text()


def test_the_schemas_take_every_example_and_refuse_mistakes():
    settings, table = settings_schema(), table_schema() | {"required": []}
    examples = [block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    files = [*ROOT.glob("tables/*.yaml"), ROOT / "lakehouse.yaml", ROOT / "deploy/compose/lakehouse.yaml"]
    for text in [*examples, *(file.read_text() for file in files)]:
        given = YAML(typ="safe").load(text)
        jsonschema.validate(given, settings if given.keys() <= settings["properties"].keys() else table)
    for schema, wrong in [
        (table, {"histroy": True}),
        (table, {"source": {"topic": "t", "format": "debezum"}}),
        (table, {"columns": {"id": {"type": "int", "nulable": False}}}),
        (settings, {"environments": {"live": {"kafak": {}}}}),
    ]:
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, schema)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                page.name,
                anchor,
            )


def test_each_command_has_an_example():
    groups = [typer.main.get_command(app)]
    for group in groups:
        for name, command in group.commands.items():
            assert re.search(rf"Example: .*lakehouse .*{name}", command.help), name
            groups += [command] if hasattr(command, "commands") else []


def test_help_lists_each_command_once_under_a_task():
    shown = CliRunner().invoke(app, ["--help"]).output.partition("Set up:")[2]
    assert sorted(re.findall(r"(?m)^  (\S+)", shown)) == sorted(typer.main.get_command(app).commands)


def test_help_imports_nothing_heavy():
    script = "import sys; from lakehouse_orchestration.cli.main import run; run(['--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert "typer" in loaded and {"dagster", "pyspark", "pydantic", "deltalake"}.isdisjoint(loaded)


@pytest.mark.parametrize(("typed", "offered"), [("re", "resume rewind repair"), ("sync c", "clicks customers")])
def test_the_shell_completes_commands_and_tables(typed, offered):
    asked = {
        "_LAKEHOUSE_COMPLETE": "complete_bash",
        "COMP_WORDS": f"lakehouse {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    answer = subprocess.run(
        [sys.executable, "-m", "lakehouse_orchestration"],
        cwd=ROOT,
        env=os.environ | asked,
        capture_output=True,
        text=True,
    )
    assert sorted(answer.stdout.split()) == sorted(offered.split())

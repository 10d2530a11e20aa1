"""`lakehouse check`: mistakes are named by file and line, with no JVM."""

import pytest

from lake import Lake

GOOD = "source: {topic: t}\nkey: [id]\ncolumns:\n  id: bigint\n  amount: decimal(12,2)\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    (tmp_path / "tables").mkdir()
    return Lake(tmp_path, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "histroy: true\n", "t.yaml:6: histroy: unknown key 'histroy'; did you mean 'history'?"),
        (GOOD + "  at: timestmp\n", "t.yaml:6: columns.at.type: unknown type 'timestmp'; use timestamp"),
        (GOOD + "  price: {type: decimal(5,2)}\n", "needs quotes"),
        (GOOD + "  ID: int\n", "Delta ignores case"),
        (GOOD + "key: [amount]\n", "t.yaml:6: this key is there twice"),
        (GOOD.replace("[id]", "[idd]"), "t.yaml:2: key: 'idd' is no column; did you mean 'id'?"),
        (GOOD.replace("  id", "\tid"), "indent with spaces"),
        (GOOD.replace("topic: t", "topic: '${NO_SUCH_VARIABLE}'"), "NO_SUCH_VARIABLE is not set"),
        (GOOD + "rules: [{name: r, sql: amont > 0}]\n", "rule r: 'amont' is no column; did you mean 'amount'?"),
        (
            GOOD + "expectations: [{type: expect_column_values_to_be_uniq, column: id}]\n",
            "expect_column_values_to_be_unique",
        ),
        (GOOD + "  other: {type: int, references: nowhere.id}\n", "no table 'nowhere'"),
        (GOOD + "transform: {python: 'absent.py:f'}\n", "does not load"),
        ("columns: {id: int}\n", "source: is required"),
        ("#" * (2 << 20), "limit of 1 MB"),
    ],
    ids=range(14),
)
def test_a_mistake_is_named_with_its_fix(project, text, message):
    (project.root / "tables" / "t.yaml").write_text(text)
    assert message in project.run("check", expect=2).stderr


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", " \r\n").encode(),
        GOOD.replace("  ", "\xa0\xa0").encode(),
    ],
)
def test_a_table_file_as_editors_save_it(project, content):
    (project.root / "tables" / "t.yaml").write_bytes(content)
    assert project.project.table("t").columns["amount"].type == "decimal(12,2)"


def test_an_environment_overrides_and_variables_stay_text(project, monkeypatch):
    monkeypatch.setenv("PLACE", "a: {b}")
    monkeypatch.setenv("LAKEHOUSE_ENV", "staging")
    project.configure(storage="lake", environments={"staging": {"storage": "${PLACE}/${UNSET:-x}"}})
    assert project.project.storage == project.root / "a: {b}" / "x"
    assert "did you mean 'staging'?" in project.run("check", "--env", "stagin", expect=2).stderr


@pytest.mark.parametrize(
    ("script", "message"), [(None, "No Java"), ("echo 'openjdk version \"11.0.2\"' >&2", "is Java 11")]
)
def test_a_missing_or_old_java_is_one_line(project, script, message):
    if script:
        (project.root / "bin").mkdir()
        (project.root / "bin" / "java").write_text(f"#!/bin/sh\n{script}\n")
        (project.root / "bin" / "java").chmod(0o755)
    command = project.start("sql", "SELECT 1")
    (line,) = command.communicate(timeout=120)[0].splitlines()
    assert message in line and "install Java 17" in line and command.returncode == 1

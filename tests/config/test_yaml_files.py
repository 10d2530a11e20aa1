"""How the mistakes that pydantic finds are worded."""

import pytest

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.yaml_files import YamlFile
from lakehouse_orchestration.storage.project import load_project


@pytest.mark.parametrize(
    ("count", "message"), [(1601, "has more than the limit of 1,600; remove some"), (0, "must not be empty")]
)
def test_too_many_or_too_few_columns(tmp_path, count, message):
    columns = ", ".join(f"c{number}: int" for number in range(count))
    (path := tmp_path / "t.yaml").write_text(f"source: {{topic: t}}\ncolumns: {{{columns}}}\n")
    with pytest.raises(UsageError, match=f"t.yaml:2: columns: {message}$"):
        YamlFile(path).validate(Table, name="t")


def test_null_turns_off_a_limit_and_else_stands_for_the_default(tmp_path):
    (tmp_path / "lakehouse.yaml").write_text(
        "ingest: {cluster_records: null}\nupkeep: {max_versions: null, retention: }"
    )
    settings = load_project(tmp_path).settings
    assert (settings.ingest.cluster_records, settings.upkeep.max_versions) == (None, None)
    assert settings.upkeep.retention == 7 * 86_400

"""What an EMR Serverless job is told."""

import pytest

from lakehouse_orchestration.orchestration.emr_job import Task

from lake import Lake


@pytest.mark.parametrize("encoding", ["avro", "protobuf", "json-schema", "json"])
def test_a_job_gets_the_registry_if_its_table_needs_it(tmp_path, encoding):
    lake = Lake(tmp_path, {"schema_registry": {"url": "https://registry.internal", "ssl_ca_location": "ca.pem"}})
    (tmp_path / "ca.pem").write_text("the authority")
    lake.declare("t", {"id": "int"}, source={"topic": "t", "encoding": encoding})
    task = Task.of(lake.project, lake.project.table("t"), "backfill", {})
    expected = (None, {}) if encoding == "json" else ("https://registry.internal", {"ca.pem": "the authority"})
    assert (task.settings.get("schema_registry", {}).get("url"), task.files) == expected

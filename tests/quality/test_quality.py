"""Rules, constraints, expectations, blocking and the quarantine."""

import json
import pathlib

import pytest

from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.operations.check_tables import check_table

from debezium_records import postgres
from lake import Record, page

DEBEZIUM = {"format": "debezium"}
COLUMNS = {"id": "int", "n": "int"}


def change(op, key, n, lsn):
    return postgres(op, {"id": key, "n": n}, lsn)


def checks(lake, name):
    return {each.name: each for each in check_table(lake.engine, lake.project.table(name))}


def test_each_rule_does_what_it_says_and_outside_writers_meet_the_constraints(lake):
    rules = [
        {"name": "not_negative", "sql": "n >= 0"},
        {"name": "not_seven", "sql": "n <> 7", "on_fail": "drop"},
        {"name": "small", "sql": "n < 100 -- a comment", "on_fail": "warn"},
    ]
    lake.declare(
        "t", COLUMNS | {"name": {"type": "string", "nullable": False}}, key=["id"], source=DEBEZIUM, rules=rules
    )
    rows = [{"id": key, "n": n, "name": "x"} for key, n in enumerate([3, None, -1, 7, 500, 1])]
    records = [postgres("c", row, 10 + row["id"]) for row in [*rows, {"id": 9, "n": 1}]]
    # A delete is not held back by the values in its `before`.
    applied = lake.sync("t", [*records, postgres("d", {"id": 5, "n": -5}, 30), postgres("u", rows[0] | {"n": -3}, 40)])
    assert lake.rows("t", "id", "n") == [(0, 3), (1, None), (4, 500)]
    assert lake.reasons("t") == {2: "rule not_negative", 6: "name is missing or null", 8: "rule not_negative"}
    assert [applied.checks[f"rule_{rule['name']}"].numbers["rows_failed"] for rule in rules] == [2, 1, 1]
    assert applied.checks["rule_small"].samples == [{"id": 4, "n": 500, "_record": f"{lake.topic('t')}[0]@4"}]
    assert not applied.checks["quarantined_share"].passed
    assert {row["id"] for row in checks(lake, "t")["stale_keys"].samples} == {0, 2, 3, 9}

    silver = lake.sql_name("t")
    for values, cause in (("(50, -1, 'x')", "CHECK constraint"), ("(50, 1, NULL)", "NOT NULL")):
        with pytest.raises(Exception, match=cause):
            lake.engine.spark.sql(f"INSERT INTO {silver} (id, n, name) VALUES {values}")

    lake.redeclare("t", rules=[{"name": "tiny", "sql": "n < 10"}])
    pending = lake.sync("t").checks["constraints"]
    assert (pending.passed, pending.samples) == (False, [{"constraint": "tiny", "id": 4}])
    assert not any("constraints" in key for key in lake.delta("t").metadata().configuration)
    report = lake.verify("t")
    assert report.damage == [] and "earlier table file" in report.notes[0].what
    lake.sync("t", [postgres("d", {"id": 4}, 50)])
    assert checks(lake, "t")["constraints"].passed
    assert any("tiny" in key for key in lake.delta("t").metadata().configuration)
    # Without its delete the old row would be back, and break the constraint.
    lake.run("skip", "t", "--offsets", "9")
    lake.sync("t")
    assert lake.reasons("t")[4] == "rule tiny"


def test_replay_puts_each_record_in_its_original_place(lake):
    lake.declare("t", COLUMNS, key=["id"], source=DEBEZIUM, history=True, rules=[{"name": "positive", "sql": "n > 0"}])
    overtaken = [change("c", 1, 1, 10), change("u", 1, -1, 20), change("u", 1, 3, 30)]
    deleted = [change("c", 2, -2, 40), change("d", 2, None, 50)]
    lake.sync("t", [*overtaken, *deleted, change("c", 3, -3, 60), b"garbage"])
    groups = json.loads(lake.run("quarantine", "list", "t", "--json").stdout)
    assert [(group["reason"], group["records"]) for group in groups] == [("rule positive", 3), ("not valid JSON", 1)]
    assert groups[1]["examples"][0]["value"] == "garbage"

    lake.redeclare("t", rules=[{"name": "positive", "sql": "n > 0", "on_fail": "block"}])
    assert "3 rows fail the blocking rule" in lake.run("quarantine", "replay", "t", expect=1).stderr
    lake.redeclare("t", rules=[])
    assert "3 records released, 1 still held" in lake.run("quarantine", "replay", "t").stdout
    assert lake.rows("t", "id", "n") == [(1, 3), (3, -3)]
    assert lake.rows("t_history", "id", "n", "_is_current") == [
        (1, -1, False),
        (1, 1, False),
        (1, 3, True),
        (2, -2, False),
        (3, -3, True),
    ]
    assert lake.assert_sound("t") == {"applied": 3, "superseded": 3, "quarantined": 1}


def test_a_partial_update_that_breaks_a_rule_once_filled_in_is_held_until_its_past_arrives(lake):
    columns = {"id": "int", "at": "int", "low": "int", "high": "int"}
    rules = [{"name": "ordered", "sql": "low <= high"}]
    lake.declare("t", columns, key=["id"], order_by=["at"], updates="partial", rules=rules)
    lake.sync("t", [{"id": 1, "at": 1, "low": 1, "high": 2}, {"id": 1, "at": 3, "low": 5}, Record(None, {"id": 1})])
    assert lake.rows("t", "low", "high") == [(1, 2)]
    assert lake.reasons("t").keys() == {1, 2}
    lake.sync("t", [{"id": 1, "at": 2, "high": 9}])
    assert lake.rows("t", "low", "high") == [(5, 9)]
    assert lake.reasons("t") == {2: "a tombstone has no position under order_by"}
    lake.redeclare("t", rules=[{"name": "close", "sql": "high - low < 2"}])
    lake.assert_sound("t")


def test_a_blocked_range_is_frozen_until_someone_decides(lake):
    mean = {"type": "expect_column_mean_to_be_between", "column": "n", "max_value": 10, "on_fail": "block"}
    lake.declare(
        "t", COLUMNS, key=["id"], expectations=[mean], rules=[{"name": "known", "sql": "n <> 0", "on_fail": "block"}]
    )
    check = lake.sync("t", [{"id": 1, "n": 50}]).checks["expect_column_mean_to_be_between_n"]
    assert (check.passed, check.is_error, check.numbers["observed_value"]) == (False, True, 50)
    # Together these would pass.
    lake.produce("t", [{"id": key, "n": 1} for key in range(2, 30)])
    assert "lakehouse accept t" in lake.run("sync", expect=1).stderr
    assert (lake.rows("t", "id"), len(lake.rows("t", "offset", layer="bronze"))) == ([], 29)
    assert json.loads(lake.run("status", "--json").stdout)["tables"]["t"]["state"] == "blocked"

    lake.run("accept", "t")
    assert lake.sync("t", [{"id": 30, "n": 0}, {"id": 31, "n": 1}]).blocked.reasons == ["rule_known"]
    assert lake.rows("t", "id") == list(range(1, 30))
    lake.run("backfill", "t", "--full")
    assert lake.rows("t", "id") == list(range(1, 30))
    lake.run("skip", "t")
    lake.run("skip", "t", "--offsets", "0")
    assert lake.sync("t").blocked is None
    assert lake.assert_sound("t") == {"applied": 28, "skipped": 3}
    assert lake.rows("t", "id") == list(range(2, 30))


def test_expectations_from_a_suite_file_with_samples_and_data_docs(lake):
    suite = {
        "expectations": [{"type": "expect_column_values_to_be_between", "kwargs": {"column": "n", "max_value": 5}}]
    }
    (lake.root / "suite.json").write_text(json.dumps(suite))
    unique = {"type": "expect_column_values_to_be_unique", "column": "id"}
    size = {"type": "expect_table_row_count_to_be_between", "min_value": 3, "scope": "table", "name": "size"}
    lake.declare("t", COLUMNS, key=["id"], expectations=[{"suite": "suite.json"}, unique, size])
    found = lake.sync("t", [{"id": 1, "n": 1}, {"id": 1, "n": 2}, {"id": 2, "n": 9}]).checks
    assert found["expect_column_values_to_be_between_n"].samples == [{"id": 2, "n": 9}]
    assert found["expect_column_values_to_be_unique_id"].passed
    assert (found["size"].passed, found["size"].numbers["observed_value"], lake.rows("t", "id")) == (False, 2, [1, 2])
    index = pathlib.Path(lake.run("data-docs").stdout.strip())
    assert any("less than or equal to" in page.read_text() for page in index.parent.glob("validations/**/*.html"))


def test_twenty_expectations_read_only_the_batch_and_start_no_spark_job(lake, servers):
    def jobs():
        (application,) = json.loads(page(f"{servers[1]}/api/v1/applications"))
        listed = json.loads(page(f"{servers[1]}/api/v1/applications/{application['id']}/jobs"))
        return {job["jobId"] for job in listed if lake.engine.session_id in str(job["jobTags"])}

    lake.declare("t", COLUMNS)
    lake.sync("t", [{"id": key, "n": 1} for key in range(5000)])
    bounded = {"type": "expect_column_values_to_be_between", "column": "n"}
    lake.redeclare("t", expectations=[bounded | {"max_value": bound} for bound in range(1, 21)])
    lake.engine.spark.range(1).collect()
    assert (before := jobs())
    found = lake.sync("t", [{"id": key, "n": 1} for key in range(100)]).checks
    assert [each.numbers["rows"] for name, each in found.items() if name.startswith("expect")] == [100] * 20
    assert jobs() == before


def test_a_check_that_crashes_is_an_error_and_holds_nothing_against_the_data(lake):
    lake.declare("t", COLUMNS, expectations=[{"type": "expect_column_values_to_not_be_null", "column": "absent"}])
    with pytest.raises(LakehouseError, match="crashed"):
        lake.sync("t", [{"id": 1, "n": 0}])
    for sql, error, cause in (
        ("nn > 0", UsageError, "rule r"),
        ("n + 1", UsageError, "gives int"),
        ("1 / n > 0", LakehouseError, "try_divide"),
    ):
        lake.redeclare("t", expectations=[], rules=[{"name": "r", "sql": sql}])
        with pytest.raises(error, match=cause):
            lake.sync("t")
    assert (lake.rows("t", "id"), lake.reasons("t"), lake.store("t").progress.blocked) == ([], {}, None)


def test_an_orphan_is_an_alarm_only_after_its_grace_and_lag_only_when_records_wait(lake):
    lake.declare("parents", {"id": "int"}, key=["id"])
    lake.declare("t", {"id": "int", "parent": {"type": "int", "references": "parents.id"}}, partitions=2)
    lake.sync("parents", [{"id": 1}])
    old = [Record({"id": key, "parent": parent}, timestamp=1000) for key, parent in enumerate([1, None, 2])]
    lake.sync("t", [*old, Record({"id": 3, "parent": 3}, partition=1)])
    found = checks(lake, "t")
    assert [row["parent"] for row in found["references_parent"].samples] == [2]
    assert found["freshness"].passed
    lake.produce("t", old[:1])
    assert not checks(lake, "t")["freshness"].passed


def test_a_failure_that_is_mended_no_longer_stands(lake):
    rules = [{"name": "small", "sql": "n < 10"}, {"name": "positive", "sql": "n > 0", "on_fail": "block"}]
    lake.declare("t", {"n": "int"}, rules=rules)
    lake.sync("t", [{"n": 50}])
    lake.redeclare("t", rules=[rules[0] | {"sql": "n < 100"}, rules[1]])
    lake.run("quarantine", "replay", "t")
    assert "rule_" not in lake.run("status").stdout
    lake.produce("t", [{"n": -1}])
    assert "is blocked" in lake.run("sync", expect=1).stderr
    assert "For one: n=-1, _record=" in lake.run("status").stdout
    lake.run("skip", "t")
    assert "rule_" not in lake.run("sync").stderr + lake.run("status").stdout

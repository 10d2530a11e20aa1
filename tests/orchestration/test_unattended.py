"""What must not go wrong in months of running with nobody watching."""

import datetime
import json
import time
from unittest import mock

import dagster as dg
import pytest

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable, UsageError
from lakehouse_orchestration.gold import increments
from lakehouse_orchestration.operations import backfill
from lakehouse_orchestration.orchestration import backoff, days
from lakehouse_orchestration.orchestration.build import build_definitions
from lakehouse_orchestration.orchestration.resources import PROCESS_TAG
from lakehouse_orchestration.spark import writer_lock
from lakehouse_orchestration.spark.servers import free_port
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.writers.local_transaction import LocalTransaction

from debezium_records import PLACEHOLDER, START, postgres
from lake import Lake, Record

COLUMNS = {"id": "int", "n": "int"}
TRANSFORM = """\
import pathlib
import pyarrow.compute as pc

FACTOR = 2
pathlib.Path(__file__).with_name("was_run").touch()


def scaled(rows):
    # A comment.
    return rows.set_column(1, "n", pc.multiply(rows["n"], FACTOR))
"""


@pytest.fixture
def instance():
    with dg.DagsterInstance.ephemeral() as made:
        yield made


def tick(lake, instance):
    definitions = build_definitions(lake.root)
    context = dg.build_sensor_context(instance, definitions=definitions)
    return definitions.resolve_sensor_def("t_sensor").evaluate_tick(context)


def test_a_locked_table_gets_no_run_and_holds_up_no_scheduled_one(lake, instance, monkeypatch):
    for name in ("t", "u"):
        lake.declare(name, COLUMNS, key=["id"])
        lake.sync(name, [{"id": 1}])
    lake.produce("t", [{"id": 2}])
    monkeypatch.setattr(writer_lock, "UNATTENDED_SECONDS", 0.2, raising=False)
    with claimed(lake.project, "t"):
        assert not tick(lake, instance).run_requests
        definitions, tags = build_definitions(lake.root), {"dagster/schedule_name": "any"}
        ran = definitions.resolve_job_def("verify").execute_in_process(instance=instance, tags=tags)
        assert [each.asset_key.path[-1] for each in ran.get_asset_check_evaluations()] == ["u"]
        assert definitions.resolve_job_def("sync_t").execute_in_process(instance=instance, tags=tags).success
    assert tick(lake, instance).run_requests


@pytest.mark.parametrize("is_first", [False, True])
def test_a_record_from_the_year_2200_does_not_move_its_partition_there(lake, is_first):
    lake.declare("t", COLUMNS, key=["id"], history=True, partitions=0)
    lake.create_topic("t", 2, **{"message.timestamp.after.max.ms": str(2**63 - 1)})
    future = Record({"id": 9}, timestamp=7_258_118_400_000)
    lake.sync("t", [future] if is_first else [Record({"id": 8}, timestamp=START), future])
    now = round(time.time() * 1000)
    lake.sync("t", [Record({"id": 1, "n": 1}, timestamp=now + 10)])
    lake.sync("t", [Record({"id": 1, "n": 2}, partition=1, timestamp=now + 20)])
    assert (1, 2) in lake.rows("t", "id", "n")
    assert max(lake.rows("t_history", "_valid_from")).timestamp() == (now + 20) / 1000
    lake.assert_sound("t")


@pytest.mark.slow
@pytest.mark.xdist_group("catalog")
def test_gold_reads_the_versions_that_were_checked(lake):
    lake.declare("t", COLUMNS, key=["id"], history=True)
    lake.sync("t", [{"id": 1}])
    counts = (
        "select count(*) as n from {{ ref('live') }} union all select count(*) from {{ source('silver', 't_history') }}"
    )
    lake.write_models(
        {"live": "{{ config(materialized='view') }} select t.id from {{ source('silver', 't') }}", "counts": counts}
    )
    plans = increments.plans

    def after_one_more_batch(*arguments):
        lake.sync("t", [{"id": 2}])
        return plans(*arguments)

    with mock.patch.object(increments, "plans", after_one_more_batch):
        lake.build_gold()
    assert lake.rows("counts", "n", layer="gold") == [1, 1]
    assert lake.query("SELECT count(*) AS n FROM gold.live") == [{"n": 2}]
    lake.build_gold()
    assert lake.rows("counts", "n", layer="gold") == [2, 2]


def test_a_run_that_died_on_another_host_is_given_up(lake, instance, monkeypatch):
    lake.declare("t", COLUMNS)
    lake.produce("t", [{"id": 1}])
    started = {"status": dg.DagsterRunStatus.STARTED, "tags": {PROCESS_TAG: "1-1@elsewhere"}}
    runs = [instance.add_run(dg.DagsterRun(job, **started)) for job in ("sync_t", "optimize")]
    runs.append(instance.add_run(dg.DagsterRun("the_teams_own", status=dg.DagsterRunStatus.STARTED)))
    assert tick(lake, instance).skip_message == "A run is active."
    monkeypatch.setattr(backoff, "_LONGEST_SILENCE", datetime.timedelta(0), raising=False)
    tick(lake, instance)
    assert [instance.get_run_by_id(run.run_id).is_failure for run in runs] == [True, True, False]


def test_a_transform_is_known_by_the_code_that_it_uses_and_no_sensor_runs_it(lake, instance):
    (file := lake.root / "own.py").write_text(TRANSFORM)
    lake.declare("t", COLUMNS, key=["id"], transform={"arrow": "own.py:scaled"})
    lake.sync("t", [{"id": 1, "n": 1}])
    (lake.root / "was_run").unlink()
    assert tick(lake, instance).skip_message == "Up to date." and not (lake.root / "was_run").exists()
    file.write_text(TRANSFORM.replace("# A comment.", '"""Another."""') + "\n\ndef unrelated():\n    pass\n")
    lake.sync("t", [{"id": 2, "n": 2}])
    assert lake.rows("t", "n") == [2, 4]
    file.write_text(TRANSFORM.replace("FACTOR = 2", "FACTOR = 3"))
    with pytest.raises(UsageError, match="'transform' has changed"):
        lake.sync("t", [{"id": 3, "n": 3}])
    lake.run("backfill", "t", "--full")
    assert lake.rows("t", "n") == [3, 6, 9]


def test_a_long_backfill_keeps_a_rule_that_is_added_meanwhile(lake):
    lake.declare("t", COLUMNS, key=["id"], source={"batch_records": 1})
    lake.sync("t", [Record({"id": day, "n": -day}, timestamp=START + day * 86_400_000) for day in (0, 1)])
    with Lake(lake.root, lake.settings) as long_running:
        year = datetime.date(2026, 1, 1), datetime.date(2026, 2, 1)
        chunks = backfill.backfill(long_running.engine, lake.project.table("t"), *year)
        next(chunks)
        lake.redeclare("t", rules=[{"name": "r", "sql": "n >= 0"}])
        lake.sync("t")
        assert len(list(chunks)) == 1
    assert lake.store("t").progress.shape["rules"] and lake.rows("t", "id") == [0]


def test_a_first_step_that_fails_leaves_nothing_in_history(lake, monkeypatch):
    lake.declare("t", COLUMNS, key=["id"], history=True)
    commit = LocalTransaction.commit

    def failing_at_silver(transaction, note=None):
        if note and "sides" in note:
            raise LakehouseError("The disk is full.")
        return commit(transaction, note)

    with monkeypatch.context() as patch, pytest.raises(LakehouseError, match="disk is full"):
        patch.setattr(LocalTransaction, "commit", failing_at_silver)
        lake.sync("t", [{"id": 1}, {"id": 2}])
    assert lake.rows("t_history", "id") == [1, 2]
    lake.run("skip", "t", "--offsets", "0")
    lake.sync("t")
    assert lake.rows("t_history", "id") == [2]


def test_definitions_load_while_the_storage_is_down(tmp_path):
    down = {"storage": "s3://lake/a", "s3": {"endpoint": f"http://127.0.0.1:{free_port()}"}}
    lake = Lake(tmp_path, down | {"kafka": {"bootstrap_servers": "127.0.0.1:1"}, "mirrors": {"m": {"topics": "m.*"}}})
    lake.declare("t", COLUMNS, source={"topic": "t"})
    lake.write_models({"copy": "select * from {{ source('silver', 't') }}"})
    keys = {key.to_user_string() for key in build_definitions(tmp_path).resolve_all_asset_keys()}
    assert {"silver/t", "gold/copy"} <= keys
    with pytest.raises(Unavailable):
        _ = lake.project


def test_verify_changes_no_table(lake):
    lake.declare("t", COLUMNS, key=["id"], history=True)
    lake.sync("t", [{"id": 1}])

    def files():
        return {path for layer in ("bronze", "journal", "silver") for path in (lake.project.storage / layer).rglob("*")}

    before = files()
    lake.redeclare("t", description="New", change_feed=True)
    lake.run("verify")
    lake.redeclare("t", columns=COLUMNS | {"n": "bigint"})
    assert "Run `lakehouse sync t` first" in lake.run("verify", expect=1).stderr and files() == before


@pytest.mark.parametrize("on_fail", ["drop", "warn", "block"])
def test_a_rule_sees_a_value_that_an_update_left_unchanged(lake, on_fail):
    rule = {"name": "r", "sql": "length(body) > n", "on_fail": on_fail}
    lake.declare(
        "t", COLUMNS | {"body": "string"}, key=["id"], source={"format": "debezium"}, rules=[rule], history=True
    )
    lake.sync("t", [postgres("c", {"id": 1, "n": 1, "body": "long"}, 1)])
    applied = lake.sync("t", [postgres("u", {"id": 1, "n": 9, "body": PLACEHOLDER}, 2)])
    assert applied.checks["rule_r"].numbers["rows_failed"] == 1 and bool(applied.blocked) == (on_fail == "block")
    assert lake.rows("t", "n", "body") == [(9 if on_fail == "warn" else 1, "long")]
    assert lake.assert_sound("t").get("dropped", 0) == (on_fail == "drop")
    if on_fail == "drop":
        lake.run("backfill", "t", "--full")
        assert lake.rows("t_history", "n") == [1]
        lake.redeclare("t", rules=[])
        lake.sync("t")
        lake.assert_sound("t")


@pytest.mark.slow
def test_an_erasure_follows_references(lake):
    def refers(to):
        return {"id": "int", "parent": {"type": "int", "references": to}}

    lake.declare("customers", {"id": "int"}, key=["id"], subject="id")
    for name, parent in (("orders", "customers"), ("a_line", "orders"), ("kept", "orders")):
        lake.declare(name, refers(f"{parent}.id"), key=["id"], **({"subject": {}} if name == "kept" else {}))
    lake.sync("customers", [{"id": 1}, {"id": 2}])
    # Order 1 is not the person's, though it has their number. Order 7 has passed to someone else.
    lake.sync("orders", [{"id": n, "parent": who} for n, who in ((1, 2), (2, 1), (7, 1), (7, 2))])
    for name in ("a_line", "kept"):
        lake.sync(name, [{"id": n, "parent": n} for n in (1, 2, 7)])
    assert "a_line: 1 record erased" in lake.run("erase", "--subject", "1", "--yes").stdout
    lake.sync("orders", [{"id": 3, "parent": 1}])
    lake.sync("a_line", [{"id": 10, "parent": 2}, {"id": 11, "parent": 3}])
    assert [lake.rows(name, "id") for name in ("customers", "orders", "a_line", "kept")] == [
        [2],
        [1, 7],
        [1, 7],
        [1, 2, 7],
    ]


@pytest.mark.slow
@pytest.mark.xdist_group("catalog")
def test_masks_and_filters_follow_into_gold(lake):
    lake.declare("t", {"id": "int", "email": "string", "country": "string"}, key=["id"])
    lake.declare("other", {"id": "int"})
    source = "from {{ source('silver', 't') }}"
    models = {"renamed": f"select id, email as contact, upper(email) as loud, country as land {source}"}
    models |= {"onward": "select * from {{ ref('renamed') }}", "total": f"select count(*) as n {source}"}
    lake.write_models(models | {"free": "select id from {{ source('silver', 'other') }}"})
    tables = {"*": None, "silver.t": {"rows": "country = 'DE'", "masks": {"email": "hash"}}}
    lake.configure(access={"roles": {"analysts": {"users": "ann", "tables": tables}}})

    def rules():
        ran = lake.run("access", "trino")
        return {
            each["table"]: each for each in json.loads(ran.stdout)["tables"] if each["schema"] == "gold"
        }, ran.stderr

    assert rules()[0]["renamed"]["privileges"] == []
    for name in ("t", "other"):
        lake.sync(name, [{"id": 1}])
    lake.build_gold()
    found, warned = rules()
    for name in ("renamed", "onward"):
        masks = {each["name"]: each["mask"] for each in found[name]["columns"]}
        keyed_hash = 'lower(to_hex(hmac_sha256(to_utf8("contact"), (SELECT secret FROM audit.mask_key))))'
        assert masks == {"contact": keyed_hash, "loud": "NULL", "$path": "NULL"}
        assert found[name]["filter"] == "\"land\" = 'DE'"
    assert found["total"]["privileges"] == [] and "gold.total is closed to analysts" in warned and "free" not in found


def test_the_first_daily_partition_stays_where_it_is(tmp_path, monkeypatch):
    monkeypatch.setattr(days, "_today", lambda: datetime.date(2031, 1, 1))
    assert days.daily(Lake(tmp_path, {}).project).start.date() == datetime.date(2025, 1, 1)


def test_a_run_that_is_still_starting_is_waited_for(lake, instance, monkeypatch):
    lake.declare("t", COLUMNS)
    lake.produce("t", [{"id": 1}])
    run = instance.add_run(dg.DagsterRun("sync_t", status=dg.DagsterRunStatus.STARTING))
    monkeypatch.setattr(backoff, "_LONGEST_SILENCE", datetime.timedelta(0))
    assert tick(lake, instance).skip_message == "A run is active."
    monkeypatch.setattr(backoff, "_LONGEST_START", datetime.timedelta(0))
    tick(lake, instance)
    assert instance.get_run_by_id(run.run_id).is_failure


def test_a_transforms_module_runs_once_until_its_file_changes(lake):
    code = "with open(__file__ + '.runs', 'a') as runs:\n    runs.write('x')\n\ndef same(rows):\n    return rows\n"
    (lake.root / "own.py").write_text(code)
    lake.declare("t", COLUMNS, key=["id"], transform={"arrow": "own.py:same"})
    for key in range(3):
        lake.sync("t", [{"id": key}])
    assert (lake.root / "own.py.runs").read_text() == "x"
    (lake.root / "own.py").write_text(f"{code}# Changed.\n")
    lake.sync("t", [{"id": 3}])
    assert (lake.root / "own.py.runs").read_text() == "xx"

"""A table is damaged from outside, and `verify` names what differs."""

import json

from deltalake import write_deltalake


def damage_found(lake, name):
    report = json.loads(lake.run("verify", name, "--json", expect=1).stdout)["tables"][name]
    return {each["what"]: [next(iter(sample.values())) for sample in each["samples"]] for each in report["damage"]}


def damage_rows(lake, name):
    lake.delta(name).update({"v": "'bent'"}, predicate="id = 1")
    lake.delta(name).delete("id = 2")
    write_deltalake(
        lake.delta(name),
        lake.delta(name).to_pyarrow_table(engine="datafusion", filters="id = 3"),
        mode="append",
    )


def test_changed_removed_and_doubled_rows_are_named_and_a_rebuild_mends_them(lake):
    lake.declare("t", {"id": "int", "v": "string"}, key=["id"], history=True)
    lake.sync("t", [{"id": key, "v": "a"} for key in range(6)])
    damage_rows(lake, "t")
    lake.delta("t_history").delete("id = 4")
    assert damage_found(lake, "t") == {
        "rows in silver differ from what their records say": [1],
        "rows are missing from silver": [2],
        "rows are in silver more than once": [3],
        "rows are missing from history": [4],
    }
    assert "t: rows are missing from silver (1 found)\n" in lake.run("verify", "t", expect=1).stdout
    assert "key_unique" in lake.run("status").stdout
    lake.run("backfill", "t", "--full")
    assert lake.assert_sound("t") == {"applied": 6}


def test_damage_to_bronze_and_to_an_append_only_table_is_named_by_offset(lake):
    lake.declare("t", {"id": "int", "v": "string"})
    lake.sync("t", [*({"id": key, "v": "a"} for key in range(6)), b"broken"])
    damage_rows(lake, "t")
    lake.delta("t", "bronze").delete('"offset" = 5')
    lake.delta("t", "quarantine").delete()
    lake.engine.spark.sql(f"INSERT INTO {lake.sql_name('t')} (id) VALUES (9)")
    assert damage_found(lake, "t") == {
        "Kafka has records that bronze lacks": [5],
        "records that were applied or held are no longer in bronze": [5],
        "records in silver differ from what bronze says": [1],
        "bronze records are missing from silver": [2],
        "records are in silver more than once": [3],
        "rows in silver come from no record": [None],
        "held records are missing from the quarantine": [6],
    }

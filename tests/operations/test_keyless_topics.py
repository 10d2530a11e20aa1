"""A source table with no primary key and REPLICA IDENTITY FULL, read by a table file."""

from debezium_records import postgres


def changes():
    def change(op, before, after, lsn):
        record = postgres(op, {"id": 0}, lsn)
        record.key, record.value["before"], record.value["after"] = None, before, after
        return record

    first, second, updated = {"name": "a", "n": None}, {"name": "b", "n": 2}, {"name": "a", "n": 1}
    inserts = [change("c", None, first, 10), change("c", None, second, 20)]
    return [*inserts, change("u", first, updated, 30), change("d", second, None, 40)]


def test_add_makes_all_columns_the_key(lake):
    lake.create_topic("t")
    lake.produce("t", changes())
    lake.run("add", lake.topic("t"))
    lake.sync("t")
    assert (lake.rows("t", "name", "n"), lake.reasons("t")) == ([("a", 1)], {})


def test_the_advice_for_a_table_file_with_no_key_mends_the_table(lake):
    lake.declare("t", {"name": "string", "n": "int"}, source={"format": "debezium"})
    lake.sync("t", changes())
    assert "list all columns there, each with 'nullable: true'" in lake.reasons("t")[2]
    columns = {"name": {"type": "string", "nullable": True}, "n": {"type": "int", "nullable": True}}
    lake.redeclare("t", columns=columns, key=list(columns))
    lake.run("backfill", "t", "--full")
    assert (lake.rows("t", "name", "n"), lake.reasons("t")) == ([("a", 1)], {})

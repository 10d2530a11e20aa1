"""Mirrors of topics, with no database: which tables they find, and what overrides them."""

import threading
import uuid

import pytest

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.operations.mirrors import entries
from lakehouse_orchestration.operations.mirrors.tending import keep_tending, tend
from lakehouse_orchestration.orchestration.build import build_definitions
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.servers import free_port
from lakehouse_orchestration.storage.project import load_project
from lakehouse_orchestration.storage.watching import ProjectWatcher

from change_formats import canal
from debezium_records import postgres
from lake import Lake, wait_for, write_yaml


def send(lake, topic, *keys, has_key=True, has_schema=True):
    fields = [{"field": "id", "type": "int32"}, {"field": "Full ${NAME}", "type": "string"}]
    schema = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]}
    records = [postgres("c", {"id": key, "Full ${NAME}": topic}, key) for key in keys]
    for record in records:
        record.value = {"schema": schema, "payload": record.value} if has_schema else record.value
        record.key = record.key if has_key else None
    lake.create_topic(topic)
    lake.produce(topic, records)


def mirror(lake, **keys):
    lake.configure(mirrors={"shop": {"topics": lake.topic("*")} | keys})


def found(lake):
    tend(Kafka(lake.project), "shop")
    return lake.project.tables


def test_each_topic_with_a_schema_becomes_a_table_and_the_others_wait(lake):
    for topic in ("public.orders", "sales.orders", "public.own", "public.secret", "transaction", "signals"):
        send(lake, topic, 1)
    send(lake, "public.log", 1, 1, has_key=False)
    send(lake, "public.bare", 1, has_schema=False)
    lake.create_topic("public.empty")
    lake.declare("by_hand", {"id": "int"}, source={"topic": lake.topic("public.own"), "format": "debezium"})
    mirror(lake, tables={"history": True}, **{"except": "*.secret"})
    lake.run("sync", "orders", "log")
    assert set(lake.project.tables) == {"by_hand", "orders", "sales_orders", "log"}
    assert lake.rows("orders_history", "id", "Full_NAME") == [(1, "public.orders")] and lake.rows("log", "id") == [1, 1]
    said = lake.run("status").stdout
    assert "public.bare is waiting: its records carry no schema" in said and "public.empty is waiting" in said
    assert "log: It has no primary key, so it is an append-only log" in said and "transaction" not in said
    assert "mirror that has a 'database'" in lake.run("compare", expect=2).stderr


def test_a_file_overrides_only_its_own_keys_and_may_come_before_its_topic(lake):
    mirror(lake, name="{mirror}_{table}", tables={"owners": "data"})
    write_yaml(lake.root / "tables" / "shop_orders.yaml", {"columns": {"id": "bigint"}, "history": True})
    assert "no mirror has found a table shop_orders" in lake.run("check").stderr
    send(lake, "public.orders", 1)
    table = found(lake)["shop_orders"]
    assert {name: each.type for name, each in table.columns.items()} == {"id": "bigint", "Full_NAME": "string"}
    assert (table.key, table.history, table.owners) == (["id"], True, ["data"])
    write_yaml(lake.root / "tables" / "shop_orders.yaml", {"histroy": True})
    assert "shop_orders.yaml:1: histroy" in lake.run("check", expect=2).stderr


def test_defaults_that_do_not_suit_a_table_leave_only_that_one_waiting(lake):
    send(lake, "public.orders", 1)
    mirror(lake, tables={"subject": "customer_id"})
    assert found(lake) == {} and "'customer_id' is not a column" in lake.run("status").stdout


def test_shards_go_into_one_table_and_a_later_topic_is_found_without_a_restart(lake):
    send(lake, "eu.orders", 1)
    mirror(lake, merge={"orders": "*.orders"})
    watcher, stopping = ProjectWatcher(lake.project), threading.Event()
    lake.configure(sensors={"interval": 1})
    (thread := threading.Thread(target=keep_tending, args=(lake.project, stopping))).start()
    try:
        wait_for(lambda: watcher.current().tables, 20)
        send(lake, "us.orders", 2)
        wait_for(lambda: len(watcher.current().tables["orders"].source.topic) == 2, 20)
    finally:
        stopping.set()
        thread.join()
    lake.sync("orders")
    assert lake.rows("orders", "id", "Full_NAME") == [(1, "eu.orders"), (2, "us.orders")]
    assert {"mirror_shop", "orders_sensor"} <= {each.name for each in build_definitions(lake.root).sensors}


def test_a_topic_of_several_tables_gives_one_for_each(lake):
    lake.create_topic("all")
    typed = {"mysqlType": {"id": "int(11)"}}
    lake.produce("all", [canal("c", {"id": key}, key).value | typed | {"table": f"t{key}"} for key in (1, 2)])
    mirror(lake)
    assert {name: each.source.format for name, each in found(lake).items()} == {"t1": "canal", "t2": "canal"}
    lake.sync("t2")
    assert lake.rows("t2", "id") == [2]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"database": "postgresql://reader:hunter2@db"}, "expected postgresql://USER@HOST"),
        ({"database": "postgresql://reader:hunter2/x@db/shop"}, "write @ as %40"),
        ({"database": "oracle://reader:hunter2@db/shop"}, "expected postgresql://"),
        ({"name": "Orders"}, "needs {table}"),
        ({"tables": {"histroy": True}}, "did you mean 'history'"),
        ({"connector": {"name": "c"}}, "needs 'database'"),
    ],
)
def test_a_wrong_entry_is_named_without_its_password(tmp_path, keys, said):
    write_yaml(tmp_path / "lakehouse.yaml", {"mirrors": {"shop": {"topics": "shop.*"} | keys}})
    with pytest.raises(UsageError) as refused:
        load_project(tmp_path)
    assert said in str(refused.value) and "hunter2" not in str(refused.value)


def test_the_url_can_be_named_by_its_variable_and_a_password_on_the_command_line_is_warned_of(tmp_path, monkeypatch):
    lake, url = Lake(tmp_path, {}), f"postgresql://reader:hunter2@127.0.0.1:{free_port()}/shop"
    assert "no variable SHOP_URL" in lake.run("mirror", "SHOP_URL", expect=2).stderr
    monkeypatch.setenv("SHOP_URL", url)
    by_name, by_value = (lake.run("mirror", argument, expect=1).stderr for argument in ("SHOP_URL", url))
    assert "the database shop at 127.0.0.1" in by_name and "command line" not in by_name
    assert "can see a password on a command line" in by_value and "hunter2" not in by_name + by_value


def test_a_url_in_a_variable_takes_its_password_from_another(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", url := "postgresql://reader@db/shop")
    monkeypatch.setenv("SHOP_PASSWORD", "hunter2")
    lake = Lake(tmp_path, {})
    entries.write_entry(lake.project, "shop", entries.without_password("shop", entries.new_entry("shop", url)))
    assert lake.project.settings.mirrors["shop"].database_password == "hunter2"


@pytest.mark.parametrize(
    "content",
    [b"", b"# mine", "# mine\r\nstorage: 'é'  # here\r\n".encode("utf-16"), b"\xef\xbb\xbf---\n# mine\nmirrors:\n"],
)
def test_an_entry_is_written_into_a_file_as_people_save_it(tmp_path, monkeypatch, content):
    (path := tmp_path / "lakehouse.yaml").write_bytes(content)
    storage, url = load_project(tmp_path).settings.storage, f"mysql://r:{uuid.uuid4()}@db/My%20Shop"
    entries.write_entry(load_project(tmp_path), "a", entries.without_password("a", entries.new_entry("a", url)))
    monkeypatch.setenv("SHOP_URL", url)
    entries.write_entry(load_project(tmp_path), "b", entries.without_password("b", entries.new_entry("b", url)))
    settings, text = load_project(tmp_path).settings, path.read_text()
    assert [each.database.get_secret_value() for each in settings.mirrors.values()] == ["mysql://r@db/My%20Shop", url]
    assert settings.mirrors["a"].topics == ["a.My_Shop.*"] and settings.storage == storage
    assert ("# mine" in text) == bool(content) and url[10:20] not in text
    for name in "ab":
        entries.write_entry(load_project(tmp_path), name, None)
    assert load_project(tmp_path).settings.mirrors == {}

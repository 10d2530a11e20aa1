"""Tables that join and leave a PostgreSQL mirror's publication, through real Debezium."""

import base64
import json
import random

import httpx
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from lakehouse_orchestration.operations.mirrors.tending import tend
from lakehouse_orchestration.sources.connect_worker import worker_server
from lakehouse_orchestration.sources.kafka import Kafka

from databases import Postgres
from lake import Lake, wait_for
from shop_database import traffic

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("publishing")]


class Mirrored(Lake):
    def __init__(self, root, settings, server):
        super().__init__(root, settings)
        self.server, self.name = server, f"m{self.topic('')[:-1]}"
        mirror = {"topics": f"{self.name}.*", "database": server.url(), "connector": {"name": self.name}}
        self.configure(mirrors={self.name: mirror})

    def status(self):
        return json.loads(self.run("status", "--json").stdout)["mirrors"][self.name]

    def waiting(self, table):
        return self.status()["waiting"].get(f"{self.name}.public.{table}")

    def assert_as_in_database(self, table, source=None):
        assert self.rows(table, "id", "n") == self.server.run(f"SELECT id, n FROM {source or table} ORDER BY id")


@pytest.fixture(scope="module")
def shop(servers, tmp_path_factory):
    with Postgres() as server, Mirrored(tmp_path_factory.mktemp("lake"), servers[0], server) as lake:
        server.run(
            "ALTER ROLE reader REPLICATION; GRANT CREATE ON DATABASE shop TO reader",
            "GRANT ALL ON SCHEMA public TO reader",
            "SET ROLE reader",
            "CREATE TABLE orders (id int PRIMARY KEY, n int); INSERT INTO orders SELECT generate_series(1, 300), 0",
            'CREATE TABLE "Odd, (Name)" (id int PRIMARY KEY, n int); INSERT INTO "Odd, (Name)" VALUES (1, 1), (2, 2)',
            "CREATE TABLE early (n int); INSERT INTO early VALUES (7), (7)",
        )
        try:
            lake.run("sync")
            yield lake
        finally:
            lake.run("down")


def as_owner(shop, *statements):
    shop.server.run("SET ROLE reader", *statements)


def test_a_dropped_table_gets_all_its_rows_again_though_kafka_no_longer_has_them(shop):
    kafka, topic = Kafka(shop.project), f"{shop.name}.public.orders"
    kafka.delete_records(topic, kafka.describe([topic])[topic].ends)
    shop.run("drop", "orders", "--yes")
    shop.run("sync")
    shop.assert_as_in_database("orders")


def test_tables_with_no_key_take_updates_and_are_mirrored_with_their_rows_once_they_have_one(shop):
    as_owner(shop, "CREATE TABLE late (id int, n int)", "INSERT INTO late VALUES (1, 1), (2, 2)")
    shop.run("sync")
    as_owner(shop, "UPDATE late SET n = 5 WHERE id = 1", "UPDATE early SET n = 8")
    assert "it has no primary key" in shop.waiting("late") and set(shop.project.tables) == {"orders", "odd_name"}

    as_owner(shop, "ALTER TABLE late ADD PRIMARY KEY (id)", "ALTER TABLE early ADD id serial PRIMARY KEY")
    as_owner(shop, "CREATE TABLE whole (id int, n int)", "ALTER TABLE whole REPLICA IDENTITY FULL")
    as_owner(shop, "INSERT INTO whole VALUES (1, 1)")
    with shop.server.connect() as application, application.transaction():
        # The table is not published yet, so no log will ever send this row.
        application.execute("INSERT INTO late VALUES (3, 3)")
        shop.run("sync")
        assert "once these transactions end" in shop.waiting("late")
        assert shop.rows("early", "id", "n") == [(1, 8), (2, 8)] and shop.rows("whole", "id", "n") == [(1, 1)]
    shop.run("sync")
    assert shop.rows("late", "id", "n") == [(1, 5), (2, 2), (3, 3)] and shop.status()["waiting"] == {}


def test_a_table_that_turns_harmful_leaves_and_comes_back_equal(shop):
    odd = '"Odd, (Name)"'
    as_owner(shop, f"ALTER TABLE {odd} REPLICA IDENTITY NOTHING")
    shop.run("sync", "orders")
    as_owner(shop, f"DELETE FROM {odd} WHERE id = 1", f"UPDATE {odd} SET n = 9", f"INSERT INTO {odd} VALUES (3, 3)")
    (reason,) = shop.status()["waiting"].values()
    assert "no longer follows the database" in reason
    as_owner(shop, reason.partition("Run: ")[2])
    shop.run("sync")
    assert shop.rows("odd_name", "id", "n") == [(2, 9), (3, 3)]


def test_a_publication_for_all_tables_is_replaced_under_writes_and_no_change_is_lost(shop):
    shop.run("down")
    shop.server.run(
        f"BEGIN; DROP PUBLICATION lakehouse_{shop.name}; "
        f"CREATE PUBLICATION lakehouse_{shop.name} FOR ALL TABLES WITH (publish_via_partition_root); COMMIT",
        "ALTER ROLE reader SUPERUSER; CREATE TABLE keyless (n int); INSERT INTO keyless VALUES (1)",
        "UPDATE orders SET n = -5 WHERE id = 299; UPDATE orders SET n = -6 WHERE id = 299",
    )
    path = shop.project.state / "mirrors" / f"{shop.name}.json"
    path.write_text(json.dumps({"tables": json.loads(path.read_text())["tables"]}))
    writes = ["UPDATE orders SET n = n + 1 WHERE id = {n}", "DELETE FROM orders WHERE id = {n}"]
    with traffic(shop.server, [*writes, "INSERT INTO orders VALUES ({n}, 0)"], keys=200):
        with shop.server.connect() as application, application.transaction():
            # PostgreSQL never sends this change, since its transaction spans the replacement.
            application.execute("DELETE FROM late WHERE id = 1")
            shop.run("sync")
        shop.server.run("UPDATE keyless SET n = 2")
        shop.run("sync")
    shop.server.run("UPDATE late SET n = 6 WHERE id = 2")
    shop.run("sync")
    for table in ("orders", "late", "early", "whole"):
        shop.assert_as_in_database(table)
    assert any(b'"n":-5' in value for value in shop.rows("orders", "value", layer="bronze"))
    assert shop.status()["problems"] == []
    shop.assert_sound("orders")


def test_a_copy_that_a_kill_cuts_short_is_made_again(shop):
    rows = 150_000
    as_owner(
        shop, f"CREATE TABLE big AS SELECT generate_series(1, {rows}) id, 0 n", "ALTER TABLE big ADD PRIMARY KEY (id)"
    )
    kafka, topic = Kafka(shop.project), f"{shop.name}.public.big"
    wait_for(lambda: tend(kafka, shop.name) or topic in kafka.topic_names())
    worker_server(shop.project, shop.name).process().kill()
    assert kafka.describe([topic])[topic].ends[0] < rows
    shop.run("sync", "big")
    assert shop.rows("big", "id") == list(range(1, rows + 1))


def test_a_row_of_2_mb_gets_through_a_topic_with_kafkas_default_limit(shop):
    as_owner(shop, "CREATE TABLE papers (id int PRIMARY KEY, body text)", "INSERT INTO papers VALUES (1, '')")
    shop.run("sync")
    default = ConfigEntry("max.message.bytes", "1048588", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", f"{shop.name}.public.papers", incremental_configs=[default])
    shop.admin.incremental_alter_configs([topic])[topic].result()
    body = base64.b64encode(random.Random(1).randbytes(2 << 20)).decode()
    as_owner(shop, f"INSERT INTO papers VALUES (2, '{body}')")
    shop.run("sync", "papers")
    assert shop.rows("papers", "id", "body") == [(1, ""), (2, body)]


def test_the_embedded_worker_answers_nobody_who_lacks_its_login(shop):
    worker = worker_server(shop.project, shop.name)
    url = f"http://127.0.0.1:{worker.running()['port']}/connectors/{shop.name}/config"
    for login in (None, ("lakehouse", "")):
        assert httpx.get(url, auth=login, trust_env=False).status_code == 401
        assert httpx.put(url, json={}, auth=login, trust_env=False).status_code == 401
    password = worker.running()["password"]
    holders = [path for path in worker.folder.iterdir() if password.encode() in path.read_bytes()]
    assert {path.stat().st_mode & 0o077 for path in holders} == {0} and password not in str(worker.process().cmdline())

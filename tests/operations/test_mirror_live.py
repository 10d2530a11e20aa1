"""From a real database's URL to equal tables, through real Debezium, migrations and kills.

The tests of one database share its project, and each goes on from the one before.
"""

import json
import os
import re
import subprocess
from decimal import Decimal

import pytest

from lakehouse_orchestration.monitoring.metrics import Meter
from lakehouse_orchestration.orchestration.build import build_definitions
from lakehouse_orchestration.sources.broker import broker_server, start_broker
from lakehouse_orchestration.sources.connect_worker import worker_server
from lakehouse_orchestration.spark.servers import free_port

from databases import MariaDb, Postgres
from lake import COMMAND, Lake, wait_for
from shop_database import RELATED, VALUES, create_shop, insert_values, traffic

pytestmark = pytest.mark.services


class Mirrored(Lake):
    def __init__(self, root, server):
        subprocess.run([*COMMAND, "init", root], check=True, capture_output=True)
        self.root, self.server, self._engine, self.stream = root, server, None, None
        # Not on the usual port, which the other database's project would take at the same moment.
        with (broker := broker_server(self.project)).lock():
            start_broker(broker, free_port())

    def start_stream(self):
        with (self.root.parent / "stream.log").open("a") as log:
            self.stream = self.start("stream", stdout=log)

    def compare(self, *tables):
        found = json.loads(self.run("compare", "--json", *tables).stdout)["tables"]
        assert [name for name in found if self.store(name)["quarantine"].log.rows] == []
        return found

    def assert_as_in_database(self, table, *columns):
        expected = self.server.run(f"SELECT {', '.join(columns)} FROM {table} ORDER BY 1")
        assert self.rows(table, *columns) == expected


@pytest.fixture(
    scope="module",
    params=[pytest.param(kind, marks=pytest.mark.xdist_group(kind.__name__)) for kind in (Postgres, MariaDb)],
)
def shop(request, tmp_path_factory):
    with request.param() as server, Mirrored(tmp_path_factory.mktemp("mirror") / "lake", server) as made:
        create_shop(server)
        try:
            yield made
        finally:
            if made.stream:
                made.stream.kill()
            made.run("down")
            os.environ.pop("SHOP_PASSWORD", None)


def test_a_database_that_is_not_ready_is_told_what_to_run(shop):
    server, before = shop.server, (shop.root / "lakehouse.yaml").read_text()
    for url, cause in ((server.url("wrong"), "password"), (server.url(port=free_port()), "refused")):
        _warning, line = shop.run("mirror", url, expect=1).stderr.splitlines()
        assert cause in line and "wrong" not in line
    said = shop.run("mirror", server.url(), expect=2).stderr
    assert (shop.root / "lakehouse.yaml").read_text() == before
    advised = re.findall(r"As (?:an administrator|their owner): (.*)", said)
    assert len(advised) >= 2
    server.run(*advised)
    if server.scheme == "postgresql":
        assert "ALTER TABLE public.logins REPLICA IDENTITY FULL;" in said and "leaves a large value of prices" in said


def test_one_command_gives_equal_tables(shop):
    printed = shop.run("mirror", shop.server.url()).stdout
    names = {*RELATED, "everything", "orders", "order_lines", "payments", "returns", "visits"}
    assert set(shop.project.tables) == names and all(name in printed for name in names)
    assert not list(shop.root.glob("tables/*.yaml")) and "# Every key" in (shop.root / "lakehouse.yaml").read_text()
    assert shop.rows("order_lines", "Order", "select", "Unit_Price") == [(1, 1, 5), (1, 2, None)]
    assert shop.rows("returns", "id") == [] and shop.rows("payments", "cents") == [100, 200, 300, 400]

    # The first snapshot, the log and an incremental snapshot each read values in their own way.
    insert_values(shop.server, 2)
    insert_values(shop.server, 3)
    shop.server.run("ALTER TABLE everything ADD later int", "UPDATE everything SET later = 1 WHERE id = 3")
    shop.server.run("UPDATE visits SET seen = 2 WHERE seen = 1", "DELETE FROM visits WHERE page IS NULL")
    shop.run("sync", "everything")
    values = VALUES[shop.server.scheme]
    assert shop.reasons("everything") == {}
    assert any(b'"snapshot":"incremental"' in each for each in shop.rows("everything", "value", layer="bronze"))
    empty, *rows = shop.rows("everything", "id", *values)
    assert set(empty[1:]) == {None} and len(rows) == 3
    for row in rows:
        assert dict(zip(values, row[1:], strict=True)) == {name: each[2] for name, each in values.items()}
    found = shop.compare()
    assert all(re.fullmatch(r"All [\d,]+ rows equal the database\.", found[name]["message"]) for name in names), found
    assert shop.rows("visits", "page", "seen") == [("a", None), ("a", 2)]
    status = json.loads(shop.run("status", "--json").stdout)["mirrors"]["shop"]
    assert status["connector"] == "running" and (status["slot_bytes"] is None) == (shop.server.scheme == "mysql")
    measured = {each.name: each.value for each in Meter().measure(shop.project, []) if "mirror" in each.labels}
    assert (measured["connector_up"], measured["waiting_topics"]) == (1, shop.server.scheme == "postgresql")
    if shop.server.scheme == "postgresql":
        assert measured["slot_bytes"] > 0 and "logins is waiting: it is not published" in printed
    files = (path for path in shop.root.rglob("*") if path.is_file() and path.stat().st_size < 5e6)
    assert [path for path in files if b"w0rd" in path.read_bytes()] == [] and "w0rd" not in printed


def retyped(server, column, kind):
    return f"ALTER TABLE orders {f'MODIFY {column}' if server.scheme == 'mysql' else f'ALTER {column} TYPE'} {kind}"


def test_migrations_go_through_under_live_writes(shop):
    server = shop.server
    migrations = [
        ["ALTER TABLE orders ADD plain int", "ALTER TABLE orders ADD tier varchar(9) DEFAULT 'basic'"],
        ["ALTER TABLE orders DROP old", "UPDATE orders SET plain = 1 WHERE id = 900"],
        [retyped(server, "id", "bigint"), "UPDATE orders SET id = 5000000000 WHERE id = 901"],
        [retyped(server, "amount", "numeric(14,4)"), "UPDATE orders SET amount = 1234567890.1234 WHERE id = 902"],
    ]
    shop.start_stream()
    with traffic(server):
        server.run("CREATE TABLE refunds (id int PRIMARY KEY, n int)", "INSERT INTO refunds VALUES (1, 1)")
        if server.scheme == "postgresql":
            server.run("ALTER TABLE refunds OWNER TO reader")
        wait_for(lambda: shop.store("refunds").progress.records)
        for statements in migrations:
            server.run(*statements)
            shop.compare("orders")
        server.run("TRUNCATE payments")
        shop.compare("payments", "refunds")
    shop.compare("orders", "payments")
    shop.assert_as_in_database("orders", "id", "amount", "visits", "plain", "tier")
    shop.assert_as_in_database("payments", "id", "cents")
    assert (902, Decimal("1234567890.1234")) in shop.rows("orders", "id", "amount")
    definitions = build_definitions(shop.root)
    evaluations = definitions.resolve_job_def("compare").execute_in_process().get_asset_check_evaluations()
    assert [each.passed for each in evaluations] == [True] * len(shop.project.tables)
    assert {"mirror_shop", "refunds_sensor"} <= {sensor.name for sensor in definitions.sensors}


def test_new_defaults_are_filled_in_under_rapid_writes(shop):
    """At this pace, Debezium's signal thread and its streaming thread would meet in almost every snapshot."""
    for column in ("first_default", "second_default"):
        with traffic(shop.server, pause=0.003):
            shop.server.run(f"ALTER TABLE orders ADD {column} int DEFAULT 7")
            shop.run("sync", "orders")
    shop.compare("orders")
    assert set(shop.rows("orders", "first_default", "second_default")) == {(7, 7)}


def test_a_rename_and_a_narrower_type_hold_one_table_with_a_message(shop):
    server = shop.server
    with traffic(server):
        server.run("ALTER TABLE orders RENAME COLUMN note TO remark")
        said = shop.run("compare", "orders", "refunds", expect=1).stdout
        assert re.search(r"refunds .* equal", said)
        (shop.root / "tables" / "orders.yaml").write_text(f"columns:\n  {re.search('`(remark: .*?)`', said)[1]}")
        shop.compare("orders")
        server.run(retyped(server, "amount", "numeric(12,1)"))
        assert "lakehouse accept orders" in shop.run("compare", "orders", expect=1).stdout
        assert shop.run("status").stdout.splitlines()[2].split()[:2] == ["orders", "blocked"]
        shop.run("accept", "orders")
    shop.compare("orders")
    shop.assert_as_in_database("orders", "id", "amount", "remark")


def test_kills_of_connect_the_database_and_the_stream_end_in_equal_tables(shop):
    def moves_on():
        shop.server.run("UPDATE orders SET visits = visits + 1 WHERE id = 999")
        (wanted,) = shop.server.run("SELECT id, visits FROM orders WHERE id = 999")
        wait_for(lambda: wanted in shop.rows("orders", "id", "visits"), 180)

    with traffic(shop.server):
        worker_server(shop.project, "shop").process().kill()
        moves_on()
        shop.server.kill()
        assert "cannot be reached" in shop.run("status").stdout
        shop.server.start()
        moves_on()
        shop.stream.kill()
        shop.stream.wait()
        shop.start_stream()
        moves_on()
    shop.compare()
    shop.assert_as_in_database("orders", "id", "amount", "visits")
    shop.assert_sound("orders")


def test_removal_drops_the_slot_and_keeps_the_tables(shop):
    shop.run("mirror", "--remove", "shop", "--yes")
    assert shop.project.tables == {} and shop.rows("refunds", "id") == [1]
    assert not worker_server(shop.project, "shop").running()
    if shop.server.scheme == "postgresql":
        assert shop.server.run("SELECT 1 FROM pg_replication_slots") == []

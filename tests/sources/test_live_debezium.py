"""PostgreSQL, Kafka Connect with Debezium, and the product, under a concurrent workload."""

import contextlib
import datetime
import random
import threading
import time

import psycopg
import pytest

import outside_servers
from databases import Postgres
from lake import wait_for

pytestmark = pytest.mark.services
TABLE = """CREATE TABLE accounts (id int PRIMARY KEY, balance numeric(12,2), tier text DEFAULT 'basic', notes text,
    day date, at timestamp); ALTER TABLE accounts ALTER notes SET STORAGE EXTERNAL"""
COLUMNS = {
    "id": "int",
    "balance": "decimal(12,2)",
    "tier": "string",
    "notes": "string",
    "day": {"type": "date", "infinity": "clamp"},
    "at": {"type": "timestamp_ntz", "unit": "micros"},
}
STATEMENTS = {
    (
        "INSERT INTO accounts VALUES (%(id)s, %(n)s / 100.0, DEFAULT, repeat(%(n)s::text, "
        "999), current_date, now()) ON CONFLICT DO NOTHING"
    ): 30,
    "UPDATE accounts SET balance = balance - %(n)s / 100.0, at = clock_timestamp() WHERE id = %(id)s": 40,
    "UPDATE accounts SET tier = nullif('gold', tier) WHERE id BETWEEN %(id)s AND %(id)s + 2": 10,
    "UPDATE accounts SET notes = repeat(%(n)s::text, 999) WHERE id = %(id)s": 5,
    "UPDATE accounts SET id = %(other)s WHERE id = %(id)s": 5,
    "DELETE FROM accounts WHERE id = %(id)s": 15,
}


def work(address, seed, stopping):
    rng = random.Random(seed)
    with psycopg.connect(address, autocommit=True) as database:
        while not stopping.wait(0.02):
            with (
                contextlib.suppress(psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected),
                database.transaction(),
            ):
                for statement in rng.choices(list(STATEMENTS), STATEMENTS.values(), k=rng.randint(1, 3)):
                    database.execute(
                        statement,
                        {"id": rng.randrange(300), "other": rng.randrange(300), "n": rng.randrange(100, 9999)},
                    )
                    time.sleep(rng.random() / 50)


def test_silver_equals_the_database_after_connect_is_killed(lake, tmp_path):
    lake.declare(
        "accounts",
        COLUMNS,
        key=["id"],
        history=True,
        source={"topic": lake.topic("public.accounts"), "format": "debezium"},
    )
    with Postgres() as server, contextlib.ExitStack() as stack:
        port = server.port
        address, stopping = f"host=127.0.0.1 port={port} user=postgres", threading.Event()
        database = stack.enter_context(psycopg.connect(address, autocommit=True))
        database.execute(TABLE)
        environment = {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(port),
            "PGUSER": "postgres",
            "PGPASSWORD": "unused",
            "PGDATABASE": "postgres",
        }
        environment |= {
            "TOPIC_PREFIX": lake.topic("")[:-1],
            "KAFKA_BOOTSTRAP_SERVERS": lake.settings["kafka"]["bootstrap_servers"],
        }
        workers = [threading.Thread(target=work, args=(address, seed, stopping)) for seed in range(3)]
        stack.callback(stopping.set)
        for worker in workers:
            worker.start()
        with outside_servers.connect(tmp_path, "postgres", **environment):
            # A kill before the first flush would start the snapshot again, and not redeliver.
            wait_for((tmp_path / "connect.offsets").exists)
            lake.sync("accounts")
            flushed = (tmp_path / "connect.offsets").stat().st_mtime
            wait_for(lambda: (tmp_path / "connect.offsets").stat().st_mtime > flushed)
            time.sleep(3)
        with outside_servers.connect(tmp_path, "postgres", **environment):
            lake.sync("accounts")
            stopping.set()
            for worker in workers:
                worker.join()
            database.execute("INSERT INTO accounts (id, day) VALUES (1001, 'infinity'), (1002, '-infinity')")
            time.sleep(5)
            wait_for(lambda: lake.sync("accounts").outcomes.total() == 0, 300)
        expected = database.execute(f"SELECT {', '.join(COLUMNS)} FROM accounts WHERE id < 1000 ORDER BY id").fetchall()
    assert lake.reasons("accounts") == {}
    found = lake.rows("accounts", *COLUMNS)
    assert found[:-2] == expected and len(expected) > 100
    assert [row[4] for row in found[-2:]] == [datetime.date.max, datetime.date.min]
    assert lake.assert_sound("accounts")["duplicate"] > 0

"""A shop of related tables with every common type, for PostgreSQL and for MariaDB, and its traffic."""

import contextlib
import datetime
import itertools
import random
import threading
from decimal import Decimal

_BEFORE_1970 = datetime.datetime(1969, 12, 31, 23, 59, 59, 500000)
_IN_JUNE = datetime.datetime(2026, 6, 1, 10, 0, 0, 1, datetime.UTC)
# Each refers to the one before it.
RELATED = [
    *("countries", "cities", "addresses", "stores", "staff", "suppliers"),
    *("brands", "products", "customers", "carts", "shipments"),
]
# By column: its type, a value in SQL, and what silver must hold for that.
_IN_BOTH = {
    "small": ("smallint", "-32768", -32768),
    "big": ("bigint", "9223372036854775807", 2**63 - 1),
    "price": ("numeric(12,2)", "-1234.50", Decimal("-1234.50")),
    "tiny": ("numeric(20,10)", "0.0000000001", Decimal("1e-10")),
    "wide": ("numeric(50,2)", "1" + "0" * 44 + ".5", "1" + "0" * 44 + ".50"),
    "ratio": ("double precision", "1e23", 1e23),
    "words": ("text", "'Žluťoučký 🐎 ''q'''", "Žluťoučký 🐎 'q'"),
    "day": ("date", "'0099-03-01'", datetime.date(99, 3, 1)),
    "clock": ("time(6)", "'23:59:59.12'", "23:59:59.12"),
    "flags": ("bit(10)", "b'0100000011'", "0100000011"),
    "flag": ("bit(1)", "b'1'", True),
    "code": ("uuid", "'123e4567-e89b-12d3-a456-426614174000'", "123e4567-e89b-12d3-a456-426614174000"),
}
VALUES = {
    "postgresql": _IN_BOTH
    | {
        "single": ("real", "0.5", 0.5),
        "free": ("numeric", "1.2500", "1.25"),
        "yes": ("boolean", "true", True),
        "padded": ("char(4)", "'ab'", "ab  "),
        "mood": ("mood", "'glad'", "glad"),
        "share": ("percent", "12.5", Decimal("12.50")),
        "document": ("jsonb", """'{"b":1,"a":[null]}'""", '{"a": [null], "b": 1}'),
        "tags": ("text[]", "ARRAY['a,b', NULL, '']", ["a,b", None, ""]),
        "numbers": ("int[]", "'{}'", []),
        "prices": ("numeric(5,2)[]", "'{1.5}'", [Decimal("1.50")]),
        "moods": ("mood[]", "'{sad,glad}'", ["sad", "glad"]),
        "raw": ("bytea", r"'\x00ff'", b"\0\xff"),
        "cash": ("money", "-1234.56", Decimal("-1234.56")),
        "span": ("interval", "'1 year 2 mons 3 days 04:05:06.78'", "P1Y2M3DT4H5M6.78S"),
        "steps": ("int4range", "'[1,5]'", "[1,6)"),
        "stay": ("tstzrange", "'[2026-01-01 01:00+01,)'", '["2026-01-01 00:00:00+00",)'),
        "local": ("timestamp(3)", "'1969-12-31 23:59:59.5'", _BEFORE_1970),
        "instant": ("timestamptz", "'2026-06-01 12:00:00.000001+02'", _IN_JUNE),
        "never": ("timestamptz", "'infinity'", datetime.datetime.max.replace(tzinfo=datetime.UTC)),
        "zoned": ("timetz", "'12:00:00+02'", "10:00:00Z"),
        "host": ("inet", "'192.0.2.1'", "192.0.2.1"),
        "pair": ("pair", "ROW(1, 'x')", b"(1,x)"),
    },
    "mysql": _IN_BOTH
    | {
        "single": ("float", "1.2345678", 1.2345677614212036),
        "yes": ("boolean DEFAULT NULL", "2", 2),
        "huge": ("bigint unsigned", "18446744073709551615", Decimal(2**64 - 1)),
        "counted": ("int unsigned zerofill", "42", 42),
        "mood": ("enum('sad','glad')", "'glad'", "glad"),
        "tags": ("set('a','b','c')", "'c,a'", "a,c"),
        "document": ("json", """'{"b":1}'""", '{"b":1}'),
        "latin": ("varchar(9) CHARACTER SET latin1", "'café'", "café"),
        "raw": ("blob", "x'00ff'", b"\0\xff"),
        "span": ("time", "'-100:00:00'", "-100:00:00"),
        "made": ("year", "2026", 2026),
        "local": ("datetime(3)", "'1969-12-31 23:59:59.5'", _BEFORE_1970),
        "instant": ("timestamp(6) NULL", "'2026-06-01 12:00:00.000001'", _IN_JUNE),
    },
}
_ONLY_IN = {
    "postgresql": [
        "CREATE TYPE mood AS ENUM ('sad', 'glad')",
        "CREATE DOMAIN percent AS numeric(5,2) CHECK (VALUE <= 100)",
        "CREATE TYPE pair AS (n int, s text)",
        "CREATE TABLE payments (id int PRIMARY KEY, cents int, euros int GENERATED ALWAYS AS (cents / 100) STORED) "
        "PARTITION BY HASH (id)",
        *(f"CREATE TABLE paid_{n} PARTITION OF payments FOR VALUES WITH (MODULUS 2, REMAINDER {n})" for n in (0, 1)),
        "CREATE TABLE visits (page text, seen int)",
        "ALTER TABLE visits REPLICA IDENTITY FULL",
        "CREATE TABLE logins (who text)",
        "INSERT INTO logins VALUES ('ann'), ('ann')",
    ],
    "mysql": [
        "CREATE TABLE payments (id int PRIMARY KEY, cents int) PARTITION BY HASH (id) PARTITIONS 2",
        "CREATE TABLE visits (page text, seen int)",
    ],
}


def insert_values(server, key):
    server.run(
        f"INSERT INTO everything VALUES ({key}, {', '.join(each[1] for each in VALUES[server.scheme].values())})"
    )


def create_shop(server):
    typed = ", ".join(f'"{name}" {kind}' for name, (kind, _, _) in VALUES[server.scheme].items())
    statements = [*_ONLY_IN[server.scheme], f"CREATE TABLE everything (id int PRIMARY KEY, {typed})"]
    for parent, name in itertools.pairwise([None, *RELATED]):
        reference = f", FOREIGN KEY (parent) REFERENCES {parent} (id)" if parent else ""
        statements.append(f"CREATE TABLE {name} (id int PRIMARY KEY, parent int, name varchar(40){reference})")
        statements.append(f"INSERT INTO {name} VALUES " + ", ".join(f"({n}, {n}, '{name} {n}')" for n in range(100)))
    server.run(
        *statements,
        "CREATE TABLE orders (id int PRIMARY KEY, amount numeric(8,2), visits int, note varchar(40), old varchar(9))",
        "INSERT INTO orders VALUES " + ", ".join(f"({n}, {n}.25, 0, 'n{n}', 'o')" for n in range(1000)),
        'CREATE TABLE "Order Lines" ("Order" int, "select" int, "Unit Price" int, PRIMARY KEY ("Order", "select"))',
        'INSERT INTO "Order Lines" VALUES (1, 1, 5), (1, 2, NULL)',
        "CREATE TABLE returns (id int PRIMARY KEY, at date)",
        "INSERT INTO payments (id, cents) VALUES (1, 100), (2, 200), (3, 300), (4, 400)",
        "INSERT INTO visits VALUES ('a', 1), ('a', NULL), (NULL, NULL)",
        "INSERT INTO everything (id) VALUES (0)",
    )
    insert_values(server, 1)


_WRITES = [
    "UPDATE orders SET visits = visits + 1 WHERE id = {n}",
    "UPDATE orders SET amount = amount + 0.01 WHERE id BETWEEN {n} AND {n} + 2",
    "DELETE FROM orders WHERE id = {n}",
    "INSERT INTO orders (id, amount, visits) VALUES ({n}, 1, 1)",
    "INSERT INTO payments (id, cents) VALUES ({n}, {n})",
    "UPDATE payments SET id = id + 1 WHERE id = {n}",
]


@contextlib.contextmanager
def traffic(server, writes=_WRITES, keys=500, pause=0.02):
    """It leaves the orders from 503 on alone. A write that fails is let go, since the server may be down."""
    stopping, rng, done = threading.Event(), random.Random(17), []

    def write():
        while not stopping.wait(0.1):
            with contextlib.suppress(server.error), server.connect() as connection, connection.cursor() as cursor:
                while not stopping.wait(pause):
                    try:
                        cursor.execute(rng.choice(writes).format(n=rng.randrange(keys)))
                        done.append(cursor.rowcount)
                    except server.error:
                        cursor.execute("SELECT 1")

    (thread := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
    assert sum(done)

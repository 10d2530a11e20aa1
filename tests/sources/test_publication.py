"""Which tables a mirror publishes. PostgreSQL itself says which are harmless, by what it refuses."""

import json

import psycopg
import pytest

from lakehouse_orchestration.operations.mirrors.tending import tend
from lakehouse_orchestration.sources.kafka import Kafka

from databases import Postgres, Postgres18
from lake import Lake

pytestmark = pytest.mark.services

_GENERATED = "g int GENERATED ALWAYS AS (id + 1) STORED"
_PARTITION = "CREATE TABLE {t}_all PARTITION OF {t} DEFAULT"
_FULL, _BY_INDEX = "ALTER TABLE {t} REPLICA IDENTITY FULL", "ALTER TABLE {t} REPLICA IDENTITY USING INDEX {t}_i"
_INDEX = "CREATE UNIQUE INDEX {t}_i ON {t} (id)"
# By table: what follows its name in CREATE TABLE, and further statements.
SHAPES = {
    "keyed": ["(id int PRIMARY KEY, n int)", "CREATE TABLE heir () INHERITS ({t})"],
    "keyless": ["(id int, n int)"],
    "keyless_full": ["(id int, n int)", _FULL],
    "identity_nothing": ["(id int PRIMARY KEY, n int)", "ALTER TABLE {t} REPLICA IDENTITY NOTHING"],
    "by_index": ["(id int NOT NULL, n int)", _INDEX, _BY_INDEX],
    "index_dropped": ["(id int PRIMARY KEY, n int)", _INDEX, _BY_INDEX, "DROP INDEX {t}_i"],
    "deferred": ["(id int PRIMARY KEY DEFERRABLE, n int)"],
    "deferred_full": ["(id int PRIMARY KEY DEFERRABLE, n int)", _FULL],
    "computed": [f"(id int PRIMARY KEY, n int, {_GENERATED})"],
    "computed_included": [f"(id int, n int, {_GENERATED}, PRIMARY KEY (id) INCLUDE (g))"],
    "computed_full": [f"(id int PRIMARY KEY, n int, {_GENERATED})", _FULL],
    "parted": ["(id int PRIMARY KEY, n int) PARTITION BY LIST (id)", _PARTITION],
    "parted_keyless": ["(id int, n int) PARTITION BY LIST (id)", _PARTITION, _FULL],
    "parted_deep": [
        "(id int PRIMARY KEY, n int) PARTITION BY LIST (id)",
        f"{_PARTITION} PARTITION BY LIST (id)",
        "CREATE TABLE {t}_leaf PARTITION OF {t}_all DEFAULT",
        "ALTER TABLE {t}_leaf REPLICA IDENTITY NOTHING",
    ],
    '"Odd; ""name"" {0}%s"': ["(id int PRIMARY KEY, n int)"],
}
SHAPES_IN_18 = {
    "virtual_full": ["(id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (id + 1) VIRTUAL)", _FULL],
    "computed_key": [f"(id int, n int, {_GENERATED} PRIMARY KEY)"],
}


def refusing(server, tables):
    refused = set()
    for table in tables:
        try:
            server.run(f"UPDATE ONLY {table} SET n = 1" if table == "keyed" else f"UPDATE {table} SET n = 1")
        except (psycopg.errors.ObjectNotInPrerequisiteState, psycopg.errors.InvalidColumnReference):
            refused.add(table)
    return refused


def published(server):
    return {name for (name,) in server.run("SELECT quote_ident(tablename) FROM pg_publication_tables")}


@pytest.fixture
def project(tmp_path):
    """Neither its Kafka nor its Connect runs, and the publication must be tended all the same."""

    def mirroring(server, **settings):
        nowhere = f"127.0.0.1:{server.port}"
        mirror = {"topics": "shop.*", "database": server.url(), "connector": {"name": "shop", "settings": settings}}
        services = {"kafka": {"bootstrap_servers": nowhere}, "connect": {"url": f"http://{nowhere}"}}
        return Lake(tmp_path, services | {"mirrors": {"shop": mirror}})

    return mirroring


def tended(lake):
    """The mirror's status afterwards."""
    with pytest.raises(Exception, match="Kafka Connect at"):
        tend(Kafka(lake.project), "shop")
    return json.loads(lake.run("status", "--json").stdout)["mirrors"]["shop"]


def advised(lines):
    return [line.partition("As an administrator: ")[2] for line in lines if "As an administrator: " in line]


@pytest.mark.parametrize("kind", [Postgres, Postgres18])
def test_exactly_the_tables_that_postgresql_lets_be_updated_are_published(project, kind):
    with kind() as server:
        shapes = SHAPES | (SHAPES_IN_18 if kind is Postgres18 else {})
        for table, (columns, *statements) in shapes.items():
            server.run(f"CREATE TABLE {table} {columns}", *(each.format(t=table) for each in statements))
            server.run(f"INSERT INTO {table} (id) VALUES (1)")
        tables = {*shapes, "heir"}
        server.run("ALTER ROLE reader SUPERUSER", "INSERT INTO heir VALUES (2)", "CREATE PUBLICATION p FOR ALL TABLES")
        harmful = refusing(server, tables)
        server.run("DROP PUBLICATION p")
        assert len(harmful) == (10 if kind is Postgres18 else 7)

        waiting = tended(lake := project(server))["waiting"]
        assert published(server) == tables - harmful and refusing(server, tables) == set()
        assert waiting.keys() == {f"shop.public.{table}" for table in harmful}
        assert (
            "its partition public.parted_deep_leaf has REPLICA IDENTITY NOTHING" in waiting["shop.public.parted_deep"]
        )

        fixes = {topic: text[text.index("ALTER") :] for topic, text in waiting.items() if "ALTER" in text}
        server.run(*fixes.values())
        assert len(fixes) >= 5 and tended(lake)["waiting"].keys() == waiting.keys() - fixes.keys()
        assert refusing(server, tables) == set()

        server.run("ALTER TABLE keyed DROP CONSTRAINT keyed_pkey", "ALTER TABLE parted_all REPLICA IDENTITY NOTHING")
        assert "public.keyed is published, so UPDATE and DELETE on it can fail" in lake.run("status").stdout
        tended(lake)
        assert refusing(server, tables) == set() and not {"keyed", "parted"} & published(server)


def test_a_user_who_owns_no_table_is_given_the_sql_and_can_then_take_a_table_out(project):
    with Postgres() as server:
        server.run(
            "CREATE TABLE keyed (id int PRIMARY KEY, n int); CREATE TABLE keyless (n int)",
            "CREATE PUBLICATION lakehouse_shop FOR ALL TABLES WITH (publish_via_partition_root)",
        )
        problems = tended(lake := project(server))["problems"]
        assert any("public.keyless is published" in problem for problem in problems)
        server.run(*advised(problems))
        assert published(server) == {"keyed"}

        server.run("CREATE TABLE later (id int PRIMARY KEY)", "ALTER TABLE keyed REPLICA IDENTITY NOTHING")
        server.run(*advised(tended(lake)["waiting"].values()))
        assert published(server) == {"later"}


def test_a_publication_of_the_users_own_is_left_alone_and_its_harm_is_named(project):
    with Postgres() as server:
        server.run("ALTER ROLE reader SUPERUSER", "CREATE TABLE t (n int)", "CREATE PUBLICATION mine FOR TABLE t")
        problems = tended(project(server, **{"publication.name": "mine"}))["problems"]
        assert published(server) == {"t"} and advised(problems) == [
            'ALTER PUBLICATION "mine" DROP TABLE ONLY public.t;'
        ]


def test_the_publication_gives_way_to_a_migration_and_is_mended_after_it(project):
    with Postgres() as server, server.connect() as migration:
        server.run("ALTER ROLE reader SUPERUSER", "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE keyless (n int)")
        server.run("CREATE PUBLICATION lakehouse_shop FOR ALL TABLES WITH (publish_via_partition_root)")
        lake = project(server)
        with migration.transaction():
            migration.execute("CREATE INDEX ON t (id)")
            assert any("is FOR ALL TABLES" in problem for problem in tended(lake)["problems"])
            assert published(server) == {"t", "keyless"}
        tended(lake)
        assert published(server) == {"t"}

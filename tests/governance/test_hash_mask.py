"""The `hash` mask has a key that those whom it masks cannot get."""

import hmac
import json

import pytest
import trino

import production_servers
from lake import Lake

ROLES = {"analysts": {"users": "ana", "tables": {"audit.*": None, "silver.people": {"masks": {"email": "hash"}}}}}


def with_people(lake):
    lake.configure(access={"roles": ROLES})
    lake.declare("people", {"id": "int", "email": "string"}, source={"topic": lake.topic("people")})
    return lake


def key_of(lake):
    (key,) = lake.rows("mask_key", "secret", layer="audit")
    return key


def test_each_project_has_one_key_of_its_own_which_is_in_no_rule(tmp_path):
    one, other = (with_people(Lake(tmp_path / name, {})) for name in ("one", "other"))
    rules = one.run("access", "trino").stdout
    assert "hmac_sha256" in rules
    key = key_of(one)
    assert one.run("access", "trino").stdout == rules == other.run("access", "trino").stdout
    assert key_of(one) == key != key_of(other) and len(key) == 32
    readers = [
        (rule["user"], rule["privileges"]) for rule in json.loads(rules)["tables"] if rule["table"] == "mask_key"
    ]
    assert readers == [("ana", []), ("lakehouse:masks", ["SELECT"])]
    one.configure(access={"roles": {"r": {"users": "ana", "tables": "audit.mask_key"}}})
    assert "can undo the hash masks" in one.run("access", "trino", expect=2).stderr


@pytest.mark.services
def test_trino_hashes_with_the_key_and_shows_it_to_nobody(lake, tmp_path):
    with production_servers.metastore(tmp_path, lake.project.settings.s3) as metastore:
        with_people(lake).configure(catalog={"uri": metastore})
        lake.create_topic("people")
        lake.sync("people", [{"id": 1, "email": "ann@example.com"}, {"id": 2}])
        lake.run("access", "trino", "--output", tmp_path / "rules.json")
        lake.run("catalog")
        with production_servers.trino_server(tmp_path, metastore, tmp_path / "rules.json") as query:
            people, key = "SELECT id, email FROM silver.people ORDER BY id", key_of(lake)
            hashed = hmac.digest(key, b"ann@example.com", "sha256").hex()
            assert query(people, "ana", "delta") == [(1, hashed), (2, None)]
            for explain in ("EXPLAIN", "EXPLAIN ANALYZE VERBOSE"):
                plan = str(query(f"{explain} {people}", "ana", "delta"))
                assert "hmac_sha256" in plan and key.hex()[:16] not in plan.replace(" ", "").lower()
            with pytest.raises(trino.exceptions.TrinoUserError, match="Access Denied"):
                query("SELECT * FROM audit.mask_key", "ana", "delta")

"""A real MongoDB replica set with Debezium, through updates, replacements, deletes and a killed connector."""

import contextlib
import datetime
import random

import pymongo
import pytest
from bson import Decimal128, Int64, ObjectId

from chaos.conda import from_conda
from lakehouse_orchestration.sources.connect import Connect
from lakehouse_orchestration.spark.servers import free_port

import outside_servers
from lake import wait_for

pytestmark = pytest.mark.services

COLUMNS = {"id": {"type": "string", "from": "_id"}, "n": "bigint", "price": "decimal(12,2)", "at": "timestamp"}
COLUMNS |= {"tags": "array<string>", "place": "struct<city:string>"}
IDS = [ObjectId(f"{number:024x}") for number in range(60)]


@contextlib.contextmanager
def mongodb(folder):
    port = free_port()
    folder.mkdir()
    command = [from_conda("mongodb") / "bin" / "mongod", "--replSet", "rs", "--bind_ip", "127.0.0.1", "--nounixsocket"]
    with (
        outside_servers.running([*command, "--port", str(port), "--dbpath", "."], folder, "Waiting for connections"),
        pymongo.MongoClient("127.0.0.1", port, directConnection=True, tz_aware=True) as client,
    ):
        client.admin.command("replSetInitiate", {"_id": "rs", "members": [{"_id": 0, "host": f"127.0.0.1:{port}"}]})
        wait_for(lambda: client.admin.command("hello")["isWritablePrimary"])
        items = client.shop.create_collection("items", changeStreamPreAndPostImages={"enabled": True})
        yield items, f"mongodb://127.0.0.1:{port}/?replicaSet=rs"


def write(items, rng, count):
    for _ in range(count):
        which, n = {"_id": rng.choice(IDS)}, rng.randrange(10**6)
        at = datetime.datetime.fromtimestamp(n / 1000, datetime.UTC)
        whole = {
            "n": Int64(n << 33),
            "price": Decimal128(f"{n}.25"),
            "at": at,
            "tags": ["a"],
            "place": {"city": "Lyon"},
        }
        updates = [{"$inc": {"n": 1}}, {"$unset": {"price": 1}}, {"$push": {"tags": str(n)}}]
        updates.append({"$set": {"place.city": str(n)}})
        if (draw := rng.random()) < 0.4:
            items.replace_one(which, dict(rng.sample(list(whole.items()), rng.randint(1, 5))), upsert=True)
        elif draw < 0.55:
            items.delete_one(which)
        else:
            items.update_one(which, rng.choice(updates))


def test_silver_equals_the_collection(lake, tmp_path):
    source = {"topic": lake.topic("shop.items"), "format": "debezium-mongodb"}
    lake.declare("items", COLUMNS, key=["id"], history=True, source=source)
    rng, port = random.Random(18), free_port()
    connect = Connect(lake.project, f"http://127.0.0.1:{port}", "lakehouse")
    with mongodb(tmp_path / "mongodb") as (items, url):
        environment = {"MONGODB_URL": url, "TOPIC_PREFIX": lake.topic("")[:-1], "CONNECT_PORT": str(port)}
        environment["KAFKA_BOOTSTRAP_SERVERS"] = lake.settings["kafka"]["bootstrap_servers"]

        def has_all_so_far(marker):
            items.insert_one({"_id": marker})
            wait_for(lambda: lake.sync("items") and marker in lake.rows("items", "id"))

        write(items, rng, 100)
        with outside_servers.connect(tmp_path, "mongodb", **environment):
            has_all_so_far("snapshot")
            has_all_so_far("streaming")
            wait_for(lambda: "resume_token" in connect.offset() and not connect.offset().get("initsync"))
            write(items, rng, 300)
            has_all_so_far("before the kill")
        write(items, rng, 300)
        with outside_servers.connect(tmp_path, "mongodb", **environment):
            write(items, rng, 300)
            has_all_so_far("end")
        documents = [each | {"price": each["price"].to_decimal()} if "price" in each else each for each in items.find()]
    expected = sorted((str(each["_id"]), *map(each.get, list(COLUMNS)[1:])) for each in documents)
    assert lake.reasons("items") == {} and lake.rows("items", *COLUMNS) == expected and len(expected) > 30
    lake.assert_sound("items")

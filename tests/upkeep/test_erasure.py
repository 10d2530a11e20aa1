"""After `erase`, no file under the project has the person, and nothing brings them back."""

from unittest import mock

import pyarrow.parquet
import pytest

from lakehouse_orchestration.upkeep.erasure import past
from lakehouse_orchestration.upkeep.rewinding import planned

from debezium_records import postgres
from lake import Record

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("catalog")]

PERSON, OTHER = "zoe.quist", "adam.birk"
VALUES = [PERSON, "Zoe-at-home", "Zoe-moved", "Zoe-order", "Zoe-refund", "Zoe-phone", "Zoe-old-image", "Zoe-later"]
MODEL = "select login, address, count(o.id) as n from {{ source('silver', 'people') }} left join "
MODEL += "{{ source('silver', 'orders') }} as o on buyer = login group by all"


def traces(lake):
    """Every file is opened, and Parquet is decoded."""
    found = set()
    for path in (path for path in lake.root.rglob("*") if path.is_file()):
        is_parquet = path.suffix == ".parquet"
        content = (
            repr(pyarrow.parquet.ParquetFile(path).read().to_pylist()).encode() if is_parquet else path.read_bytes()
        )
        # Dagster stores sample rows as Markdown, with punctuation escaped.
        content = content.replace(b"\\", b"")
        found |= {(value, str(path.relative_to(lake.root))) for value in VALUES if value.encode() in content}
    return found


def person(op, login, address, lsn):
    return postgres(op, {"login": login, "address": address}, lsn, key={"login": login})


def order(op, number, buyer, note, lsn, amount=1):
    return postgres(op, {"id": number, "buyer": buyer, "note": note, "amount": amount}, lsn)


RECORDS = {
    "people": [
        [person("c", PERSON, "Zoe-at-home", 10), person("c", OTHER, "Adam-at-home", 20)],
        [person("u", PERSON, "Zoe-moved", 30)],
    ],
    "orders": [
        [
            *(order("c", 1, PERSON, "Zoe-order", 10), order("c", 2, OTHER, "Adam-order", 20)),
            *(order("c", 3, PERSON, "Zoe-refund", 30, -1), order("c", 4, PERSON, "Zoe-order", 40)),
            # Only the delete of this row was captured, with the whole old image.
            *(order("d", 5, PERSON, "Zoe-old-image", 50), postgres("d", {"id": 1}, 60), Record(None, {"id": 1})),
            *(order("u", 4, OTHER, "Adam-took-it", 70), Record(b'{"after": {"note": "Zoe-order', {"id": 1}), b"broken"),
        ]
    ],
    "clicks": [
        [
            {"who": who, "device": device, "at": at}
            for who, device, at in (
                (PERSON, "Zoe-phone", "2026-03-01T10:00:00Z"),
                (OTHER, "Adam-phone", "2026-03-01T10:00:00Z"),
                (OTHER, "Adam-phone", "2026-03-01T12:00:00Z"),
            )
        ]
    ],
}


def test_erase_leaves_no_trace_resumes_after_a_stop_and_keeps_the_person_out(lake):
    debezium, text = {"source": {"format": "debezium"}}, "string"
    keys = {"key": ["login"], "history": True, "subject": "login", "delta_features": ["deletion_vectors"]}
    lake.declare("people", {"login": text, "address": text}, **debezium, **keys)
    rules = [{"name": "not_negative", "sql": "amount >= 0 OR note = buyer"}]
    columns = {"id": "int", "buyer": text, "note": text, "amount": "int"}
    lake.declare("orders", columns, **debezium, key=["id"], subject="buyer", rules=rules)
    hourly = {"time": "at", "tumbling": "1h", "by": ["who", "device"], "aggregates": {"n": "count(*)"}}
    lake.declare("clicks", {"who": text, "device": text, "at": "timestamp"}, subject="who", windows={"hourly": hourly})
    lake.write_models({"profiles": "{{ incremental_by_key('login', people='login', orders='buyer') }}" + MODEL})
    lake.configure(spark=lake.settings["spark"] | {"tables_at_once": 1})
    lake.sync("people", RECORDS["people"][0])
    for name, batches in RECORDS.items():
        lake.produce(name, batches[-1])
    lake.run("sync")
    labels = lake.root.parent / "labels.csv"
    labels.write_text(f"who,seen\n{PERSON},2026-03-02\n{OTHER},2026-03-02\n")
    options = ["--features", "silver.clicks", "--key", "who", "--label-time", "seen", "--feature-time", "at"]
    lake.run("training-set", "build", "churn", "--labels", labels, *options)
    lake.run("maintain")
    places = {path.split("/")[0] + "/" + path.split("/")[1] for _, path in traces(lake)}
    assert places >= {"lake/gold", "lake/quarantine", "lake/_lakehouse", "lake-logs/silver", ".lakehouse/default"}

    with mock.patch("sys.stdin") as stdin:
        stdin.readline.return_value = "no\n"
        refused = lake.run("erase", "--subject", PERSON, expect=2).stderr
    assert (
        "silver.people_history: all up to version" in refused
        and "affects the stream gold.hourly, the training" in refused
    )
    with mock.patch.object(past, "forget", side_effect=OSError("stopped")):
        lake.run("erase", "--subject", PERSON, "--subject", "nobody", "--yes", expect=1)
    assert "An erasure is unfinished" in lake.run("status").stdout
    receipt = lake.run("erase", "--subject", PERSON, "--yes").stdout
    assert traces(lake) == set()
    for line in (
        "orders: 7 records erased",
        "0 rows name the subject; 0 files",
        "1 undecodable records",
        "Kafka topics",
    ):
        assert line in receipt, receipt
    assert PERSON not in receipt
    assert planned(lake.store("people"), str(lake.delta("people").version()))[1].records == 3

    lake.produce("orders", [*RECORDS["orders"][0][:7], order("c", 9, PERSON, "Zoe-later", 90)])
    lake.sync("orders")
    lake.sync("people", [person("d", PERSON, None, 99), Record(None, {"login": PERSON})])
    # Her old record of order 4 has just come again, and the row is still its new owner's to change.
    lake.sync("orders", [postgres("u", {"id": 4, "note": "Adam-took-it"}, 95)])
    lake.run("backfill", "orders", "--full")
    lake.run("training-set", "rebuild", "churn")
    assert traces(lake) == set()
    assert lake.rows("orders", "id", "buyer") == [(2, OTHER), (4, None)]
    assert lake.rows("people_history", "login") == lake.rows("churn", "who", layer="training") == [OTHER]
    assert lake.rows("profiles", "login", "address", "n", layer="gold") == [(OTHER, "Adam-at-home", 1)]
    assert lake.rows("hourly", "who", "n", layer="gold") == [(OTHER, 1)]
    assert [lake.assert_sound(name)["erased"] for name in RECORDS] == [4, 14, 1]

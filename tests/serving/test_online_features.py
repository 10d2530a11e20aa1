"""Online features equal a plain model of the source, and the training set, whatever happens to the store."""

import contextlib
import datetime
import json
import random
import shutil
import time
from decimal import Decimal

import httpx
import pytest

from chaos.conda import from_conda
from lakehouse_orchestration import connect
from lakehouse_orchestration.config.errors import Unavailable, UsageError
from lakehouse_orchestration.orchestration.build import build_definitions
from lakehouse_orchestration.serving.online import OnlineFeatures
from lakehouse_orchestration.serving.stores import STATE
from lakehouse_orchestration.spark.servers import free_port, listens

import outside_servers
from lake import wait_for

COLUMNS = {"id": "int", "card": "string", "amount": "decimal(9,2)", "country": "string", "at": "timestamp"}
ACTIVITY = {
    "key": "card",
    "time": "at",
    "latest": ["country"],
    "aggregates": {
        "payments": {"function": "count", "window": "10m"},
        "total": {"function": "sum", "column": "amount", "window": "1h"},
        "usual": {"function": "mean", "column": "amount", "window": "1h"},
        "least": {"function": "min", "column": "amount", "window": "1h"},
        "most": {"function": "max", "column": "amount", "window": "10m"},
        "countries": {"function": "distinct_count", "column": "country", "window": "1h"},
    },
}
CARDS = [f"card-{number}" for number in range(40)]


def ago(seconds):
    return datetime.datetime.now(datetime.UTC) - datetime.timedelta(seconds=seconds)


def payment(number, card="card-1", seconds=1, **more):
    return {"id": number, "card": card, "amount": "1.50", "country": "FR", "at": ago(seconds).isoformat()} | more


def declare(lake, **keys):
    lake.declare("t", COLUMNS, key=["id"], delete_when="is_deleted", features={"activity": ACTIVITY}, **keys)


def online(lake):
    return contextlib.closing(OnlineFeatures(lake.engine, lake.project.table("t"), "activity"))


def served(lake, *cards):
    with connect(lake.root) as client:
        return client.features("activity", cards)


def modelled(rows, card, at):
    def within(seconds):
        return [row for age, row in aged if age < datetime.timedelta(seconds=seconds)]

    aged = [(at - datetime.datetime.fromisoformat(row["at"]), row) for row in rows.values() if row["card"] == card]
    if not (aged := [(age, row) for age, row in aged if age >= datetime.timedelta(0)]):
        return None
    age, last = min(aged, key=lambda each: each[0])
    hour, recent = ([Decimal(row["amount"]) for row in within(each) if row["amount"]] for each in (3600, 600))
    return {
        "at": at - age,
        "country": last["country"],
        "payments": len(within(600)),
        "total": sum(hour),
        "usual": float(sum(hour)) / len(hour) if hour else None,
        "least": min(hour, default=None),
        "most": max(recent, default=None),
        "countries": len({row["country"] for row in within(3600)} - {None}),
    }


@contextlib.contextmanager
def valkey(folder, port):
    folder.mkdir(exist_ok=True)
    command = [from_conda("valkey-server") / "bin" / "valkey-server", "--bind", "127.0.0.1", "--save", ""]
    with outside_servers.running([*command, "--port", str(port)], folder, "Ready to accept"):
        yield


@pytest.fixture(params=["embedded", pytest.param("valkey", marks=pytest.mark.services)])
def wipe(request, lake, tmp_path):
    """What empties the store behind the product's back."""
    if request.param == "embedded":
        yield lambda: shutil.rmtree(lake.project.runtime / "features", ignore_errors=True)
        return
    with contextlib.ExitStack() as running:
        port = free_port()

        def restart():
            running.close()
            running.enter_context(valkey(tmp_path / "valkey", port))

        restart()
        lake.configure(serving={"url": f"redis://127.0.0.1:{port}"})
        yield restart


def test_online_values_equal_the_training_sets_at_the_same_instant(lake, wipe):
    declare(lake)
    rng, rows = random.Random(19), {}
    with contextlib.ExitStack() as process:
        for step in range(14):
            records = []
            # Some batches have only old rows, so that whole files end before the windows.
            ages = [(4000, 90000)] if step % 3 == 0 else [(0, 700), (0, 4000), (4000, 90000), (-3000, -2000)]
            for number in (rng.randrange(120) for _ in range(40)):
                values = {"amount": rng.choice([None, f"{rng.randrange(9999) / 100:.2f}"])}
                values["country"] = rng.choice(["FR", "JP", "NG", None])
                rows[number] = payment(number, rng.choice([*CARDS, None]), rng.uniform(*rng.choice(ages)), **values)
                records.append(rows.pop(number) | {"is_deleted": True} if rng.random() < 0.3 else rows[number])
            lake.sync("t", records)
            if step % 4 == 0:
                process.close()
                output, client = process.enter_context(online(lake)), process.enter_context(connect(lake.root))
            if step == 6:
                wipe()
            if step in (3, 8):
                continue  # It was killed before it wrote.
            output.update()
            answers = client.features("activity", [*CARDS, "unknown"])
            assert [each.values for each in answers] == [modelled(rows, each.key, each.at) for each in answers]
            assert [each.found for each in answers] == [each.values is not None for each in answers]
            if step in (5, 13):
                labels = lake.root / "labels.csv"
                labels.write_text("card,asked\n" + "".join(f"{each.key},{each.at.isoformat()}\n" for each in answers))
                asked = ["--labels", labels, "--features", "activity", "--label-time", "asked"]
                lake.run("training-set", "build", f"set_{step}", *asked)
                trained = {row.pop("card"): row for row in lake.select(f"set_{step}", "SELECT * FROM t", "training")}
                nothing = dict.fromkeys(["at", "country", *ACTIVITY["aggregates"]])
                assert trained == {each.key: {"asked": each.at} | (each.values or nothing) for each in answers}
        assert output.check().passed and sum(each.found for each in answers) > 20


def test_a_wiped_store_is_an_error_and_not_a_miss_and_a_wrong_one_is_found(lake, wipe):
    declare(lake)
    lake.produce("t", [payment(1)])
    assert "features.activity: up to version" in lake.run("sync").stdout
    with connect(lake.root) as client:
        known, unknown = client.features("activity", ["card-1", {"card": "card-2"}])
        assert (known.values["total"], unknown.found, unknown.values) == (Decimal("1.50"), False, None)
        assert 0 <= known.age_seconds < 60
        with pytest.raises(UsageError, match="a string or an integer for each of: card"):
            client.features("activity", [1.5])
        wipe()
        time.sleep(0.1)
        with pytest.raises(Unavailable):
            client.features("activity", ["card-1"])
    with online(lake) as output:
        assert output.is_due() and output.update() and served(lake, "card-1")[0].found
        state = output.store.state()
        output.store.write(state, {STATE: state, b"card-9": output.store.get(b"card-1")}, [b"card-1"])
    job = build_definitions(lake.root).resolve_job_def("feature_checks")
    (check,) = job.execute_in_process().get_asset_check_evaluations()
    assert not check.passed and check.metadata["keys_failed"].value == 2
    assert [each.found for each in served(lake, "card-1", "card-9")] == [True, False]


def test_a_rewind_a_backfill_and_a_new_declaration_reach_the_store(lake):
    declare(lake)
    lake.sync("t", [payment(1)])
    version = lake.delta("t").version()
    lake.produce("t", [payment(2, amount="100")])
    lake.run("sync", "--no-gold")
    with connect(lake.root) as client:

        def values():
            return client.features("activity", "card-1")[0].values

        assert values()["total"] == Decimal("101.50")
        lake.run("rewind", "t", "--to", version, "--yes")
        assert values()["total"] == Decimal("1.50")
        lake.run("resume", "t")
        lake.sync("t")
        lake.redeclare("t", rules=[{"name": "large", "sql": "amount > 10"}])
        lake.run("backfill", "t", "--full")
        assert values()["total"] == 100
        lake.redeclare("t", features={"activity": {"key": "card", "time": "at", "latest": "amount"}})
        lake.run("sync")
        assert values().keys() == {"at", "amount"} and values()["amount"] == 100


def test_a_history_table_gives_training_the_values_that_were_served_then(lake):
    features = {"activity": {"key": "card", "time": "at", "latest": "country"}}
    lake.declare(
        "t", COLUMNS | {"changed": "timestamp"}, key=["id"], order_by="changed", history=True, features=features
    )
    first = payment(1, seconds=900, changed=ago(900).isoformat())
    lake.sync("t", [first, first | {"country": "JP", "changed": ago(300).isoformat()}])
    (labels := lake.root / "labels.csv").write_text(
        "card,asked\n" + "".join(f"card-1,{ago(n)}\n" for n in (999, 600, 9))
    )
    with connect(lake.root) as client:
        rows = client.build_training_set("s", labels=labels, features="activity", label_time="asked")
        assert [row.country for row in rows.orderBy("asked").collect()] == [None, "FR", "JP"]


def test_a_stream_keeps_http_current_and_goes_on_while_the_store_is_down(lake):
    declare(lake)
    port, store = free_port(), lake.project.runtime / "features" / "activity.db"
    store.mkdir(parents=True)
    with contextlib.ExitStack() as stack:
        for command in (["stream"], ["serve", "--port", port]):
            stack.callback(stack.enter_context(lake.start(*command)).kill)
        lake.produce("t", [payment(1)])
        wait_for(lambda: lake.store("t").progress.records == 1 and listens(port))
        http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60))
        assert [http.get(path).status_code for path in ("/features/activity?card=a", "/metrics")] == [401, 401]
        http.headers["Authorization"] = f"Bearer {(lake.project.runtime / 'serve.token').read_text()}"
        assert [http.get(path).status_code for path in ("/features/activity?card=a", "/health")] == [503, 503]
        store.rmdir()
        lake.produce("t", [payment(2)])
        wait_for(lambda: (http.get("/features/activity?card=card-1").json().get("values") or {}).get("total") == "3.00")
        # An idle table is current, however old its last record is.
        asked = datetime.datetime.now(datetime.UTC).isoformat()
        wait_for(lambda: http.get("/features/activity?card=card-1").json()["as_of"] > asked)
        answers = http.post("/features/activity", json={"keys": ["card-1", "nobody"]}).json()["answers"]
        assert [(each["found"], each["values"] and each["values"]["payments"]) for each in answers] == [
            (True, 2),
            (False, None),
        ]
        bodies = [json.dumps({"keys": keys}) for keys in (["a"] * 1001, ["a" * 2**20], [None], "a")]
        assert [http.post("/features/activity", content=body).status_code for body in bodies] == [413, 413, 422, 422]
        assert "did you mean 'activity'" in http.get("/features/activty?card=a").text and http.get("/health").is_success
        assert 'lakehouse_looked_up_keys_total{features="activity",outcome="missing"}' in http.get("/metrics").text


def test_a_text_for_an_integer_key_is_an_error_and_not_a_miss(lake):
    lake.declare("t", {"id": "int", "at": "timestamp"}, features={"seen": {"key": "id", "time": "at"}})
    lake.produce("t", [{"id": 1, "at": "2026-01-01T00:00:00Z"}])
    lake.run("sync")
    with connect(lake.root) as client:
        assert [each.found for each in client.features("seen", [1, "1", -2])] == [True, True, False]
        with pytest.raises(UsageError, match="id of seen is an integer"):
            client.features("seen", ["abc"])

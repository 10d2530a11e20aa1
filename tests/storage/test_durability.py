"""The power goes at a random point, and whatever was not synced by then may be lost."""

import contextlib
import random

import pytest

from lakehouse_orchestration.operations import decisions
from lakehouse_orchestration.upkeep import maintenance, targets
from lakehouse_orchestration.upkeep.rewinding import rewind

from lake import Record
from power_loss import Disk, PowerLoss


@pytest.fixture
def disk(lake, monkeypatch):
    lake.declare("t", {"id": "int", "part": "int", "n": "int"}, key=["id"], history=True, change_feed=True)
    lake.redeclare("t", layout={"partition_by": ["part"]})
    with contextlib.closing(Disk(lake.project.storage, monkeypatch)) as watched:
        yield watched


def restart(lake, disk, rng, share_written):
    disk.restart(rng, share_written)
    lake.engine.logs.clear()


def maintain(lake):
    for target in targets.select(lake.project, ["t"]):
        list(maintenance.maintain(lake.engine, target, [*maintenance.OPTIMIZE[:2], *maintenance.VACUUM]))


def test_all_that_a_command_has_reported_is_on_the_disk(lake, disk):
    def contents():
        files = (path for path in disk.root.rglob("*") if path.is_file() and path.parent.name != "locks")
        return {path: path.read_bytes() for path in files}

    lake.configure(upkeep={"retention": "0s"})
    table, rows = lake.project.table("t"), [{"id": key, "part": 1, "n": 0} for key in range(5)]
    for command in (
        lambda: lake.sync("t", rows),
        lambda: lake.sync("t", [{"id": 1, "part": 2, "n": 1}, b"broken"]),
        lambda: rewind(lake.engine, table, str(lake.delta("t").version() - 1)),
        lambda: decisions.resume(lake.engine, table),
        lambda: maintain(lake),
    ):
        command()
        reported = contents()
        restart(lake, disk, random.Random(0), share_written=0)
        assert contents() == reported


@pytest.mark.parametrize("seed", range(3))
def test_a_table_goes_on_by_itself_and_loses_no_record(lake, disk, seed, monkeypatch):
    monkeypatch.setattr("lakehouse_orchestration.storage.log_checkpoints._INTERVALS", (5, 25, 125, 625))
    rng, source, sent, losses = random.Random(seed), {}, 0, 0
    lake.configure(upkeep={"retention": "0s", "log_retention": "0s"})
    table = lake.project.table("t")

    def take_a_step():
        before = lake.delta("t").version() if lake.store("t").has("silver") else None
        lake.sync("t")
        if before and rng.random() < 0.3:
            rewind(lake.engine, table, str(lake.delta("t").version() - 1))
        elif rng.random() < 0.4:
            maintain(lake)

    for number in range(20):
        changed = {key: (key, rng.randrange(2), number) for key in rng.sample(range(30), 6)}
        records = [dict(zip(["id", "part", "n"], row, strict=True)) for row in changed.values()]
        source |= changed
        del source[deleted := rng.choice(sorted(source))]
        lake.produce("t", [*records, Record(None, {"id": deleted}), b"broken"])
        sent, disk.fails_at = sent + 8, rng.randrange(1, 120)
        try:
            take_a_step()
        except PowerLoss:
            losses += 1
        restart(lake, disk, rng, share_written=rng.choice([0, 0.5]))
        if lake.store("t").is_paused:
            decisions.resume(lake.engine, table)
    lake.sync("t")
    assert losses >= 5 and lake.rows("t", "id", "part", "n") == sorted(source.values())
    assert lake.rows("t", "offset", layer="bronze") == list(range(sent))
    assert lake.assert_sound("t")["quarantined"] == 20

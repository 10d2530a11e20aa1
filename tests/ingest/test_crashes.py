"""Whatever is killed and when, each record lands once and silver comes out right."""

import shutil
import signal
import sys

import pytest

from lakehouse_orchestration.config.errors import NeedsDecision, Unavailable
from lakehouse_orchestration.writers.store import WritableStore

from folders import SUPPORT

KILLED = [sys.executable, str(SUPPORT / "killed_sync.py")]
KILLS = [
    ("after", "silver/t"),
    ("during", "silver/t"),
    ("after", "silver/t_history"),
    ("after", "quarantine/t"),
    ("after", "journal/t"),
    ("during", "bronze/t"),
    ("after", "bronze/t"),
]


def round_of(number):
    return [{"id": 0, "n": number}, {"id": number, "n": number}, b"broken"]


def assert_right(lake, rounds):
    assert lake.rows("t", "offset", layer="bronze") == list(range(3 * rounds))
    assert lake.rows("t", "id", "n") == [(0, rounds), *((number, number) for number in range(1, rounds + 1))]
    assert lake.rows("t", "offset", layer="quarantine") == list(range(2, 3 * rounds, 3))
    assert len(lake.rows("t_history", "id")) == 2 * rounds


@pytest.mark.parametrize(
    ("engine", "syncs_between"),
    [("local", False), *(pytest.param(*each, marks=pytest.mark.slow) for each in (("local", True), ("spark", False)))],
)
def test_a_sync_is_killed_at_each_commit_and_then_two_start_at_once(lake, engine, syncs_between):
    """With no sync between, each run must first undo what the last one left, and is then killed in its turn."""
    lake.configure(ingest={"engine": engine})
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], history=True)
    lake.sync("t", round_of(1))
    for number, kill in enumerate(KILLS, 2):
        lake.produce("t", round_of(number))
        killed = lake.start(*kill, command=KILLED)
        output = killed.communicate(timeout=300)[0]
        assert killed.returncode == -signal.SIGKILL, output
        if syncs_between:
            lake.sync("t")
            assert_right(lake, number)
    shutil.rmtree(lake.project.runtime, ignore_errors=True)
    lake.produce("t", round_of(len(KILLS) + 2))
    rivals = [lake.start("sync") for _ in range(2)]
    outputs = [rival.communicate(timeout=300)[0] for rival in rivals]
    assert [rival.returncode for rival in rivals] == [0, 0], outputs
    assert_right(lake, len(KILLS) + 2)


@pytest.mark.parametrize("engine", ["local", "spark"])
def test_a_write_that_was_planned_on_an_old_state_is_refused_and_a_lost_log_is_no_absent_table(lake, engine):
    lake.configure(ingest={"engine": engine})
    lake.declare("t", {"id": "int"})
    lake.land("t", [{"id": 1}])
    path = lake.store("t").paths["bronze"]
    stale = WritableStore(lake.engine, "t")
    writer = stale.writer("bronze")
    lake.land("t", [{"id": 2}])
    with pytest.raises(Unavailable, match="Another writer"):
        writer.append([stale["bronze"].read()])
    assert lake.rows("t", "offset", layer="bronze") == [0, 1]
    shutil.rmtree(path / "_delta_log")
    with pytest.raises(NeedsDecision, match="cannot be read"):
        lake.land("t")

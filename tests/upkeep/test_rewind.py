"""Every layer goes back together, and bronze is then applied again, once."""

import json
import time
from unittest import mock

import pytest

from lakehouse_orchestration.upkeep.rewinding import rewind
from lakehouse_orchestration.writers.local import LocalWriter

from lake import Record, wait_for

pytestmark = pytest.mark.xdist_group("catalog")


def layers(lake):
    return lake.rows("t", "id", "n"), lake.rows("t_history", "id", "n"), list(lake.reasons("t"))


@pytest.mark.slow
def test_a_rewind_under_live_traffic_holds_until_resume_and_a_skip_leaves_the_bad_range_out(lake):
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], history=True)
    lake.produce("t", [{"id": 1, "n": 1}, {"id": 2, "n": 1}])
    lake.run("sync")
    good, then = json.loads(lake.run("versions", "t", "--json").stdout)[0], layers(lake)
    assert (good["inserted"], good["offsets"], bool(good["run"])) == (2, {f"{lake.topic('t')}[0]": 1}, True)
    time.sleep(1)
    lake.produce("t", [{"id": 1, "n": 666}, Record(None, {"id": 2}), b"broken"])
    with lake.start("stream") as stream:
        try:
            wait_for(lambda: lake.rows("t", "id", "n") == [(1, 666)])
            for clause in (f"VERSION AS OF {good['version']}", f"TIMESTAMP AS OF '{good['at']}'"):
                assert lake.run("sql", f"SELECT sum(n) FROM silver.t {clause}").stdout.split()[-1] == "2"
            lake.produce("t", [{"id": 3, "n": 3}])
            lake.run("rewind", "t", "--to", good["at"][:19], "--yes")
            lake.produce("t", [{"id": 4, "n": 4}])
            assert "paused" in lake.run("sync").stderr and layers(lake) == then
            lake.run("skip", "t", "--offsets", "2-3")
            lake.run("resume", "t")
            wait_for(lambda: lake.rows("t", "id") == [1, 2, 3, 4])
        finally:
            stream.terminate()
        stream.communicate(timeout=120)
    assert layers(lake) == ([(1, 1), (2, 1), (3, 3), (4, 4)],) * 2 + ([4],)
    assert lake.assert_sound("t") == {"applied": 4, "quarantined": 1, "skipped": 2}


def test_a_rewind_that_stops_halfway_is_finished_by_the_next_writer_and_one_past_vacuum_is_refused(lake):
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"])
    lake.sync("t", [{"id": 1, "n": 1}])
    version, restore = lake.delta("t").version(), LocalWriter.restore
    lake.sync("t", [{"id": 1, "n": 2}, b"broken"])

    def dying(writer, number):
        restore(writer, number)
        raise KeyboardInterrupt

    with mock.patch.object(LocalWriter, "restore", dying), pytest.raises(KeyboardInterrupt):
        rewind(lake.engine, lake.project.table("t"), str(version))
    lake.sync("t")
    assert (lake.rows("t", "n"), lake.reasons("t")) == ([1], {})
    lake.run("resume", "t")
    lake.sync("t")
    assert (lake.rows("t", "n"), list(lake.reasons("t")), len(lake.rows("t", "id", layer="journal"))) == ([2], [2], 3)

    lake.configure(upkeep={"retention": "0s"})
    lake.run("maintain", "silver.t")
    assert "VACUUM has removed" in lake.run("rewind", "t", "--to", version, "--yes", expect=2).stderr
    assert not lake.store("t").pause_marker.exists()


def test_a_rewind_tells_apart_two_deletion_vectors_of_one_file_that_mark_as_many_rows(lake):
    lake.declare("t", {"id": "int", "n": "int"}, key=["id"], delta_features=["deletion_vectors"])
    lake.sync("t", [{"id": key, "n": 0} for key in range(10)])
    loaded = lake.delta("t").version()
    lake.sync("t", [{"id": 1, "n": 1}])
    first_update = lake.delta("t").version()
    rewind(lake.engine, lake.project.table("t"), str(loaded))
    lake.run("skip", "t", "--offsets", "10-10")
    lake.run("resume", "t")
    lake.sync("t", [{"id": 2, "n": 2}])
    rewind(lake.engine, lake.project.table("t"), str(first_update))
    assert lake.rows("t", "id", "n") == [(key, int(key == 1)) for key in range(10)]

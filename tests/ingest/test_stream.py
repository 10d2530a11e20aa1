"""`lakehouse stream` beside a sync."""

import contextlib
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import psutil
import pytest

from lakehouse_orchestration.cli.stream_workers import TABLES_A_PROCESS
from lakehouse_orchestration.ingest import stream as streams
from lakehouse_orchestration.ingest.stream import stream, stream_lock
from lakehouse_orchestration.orchestration.runs import instance_of
from lakehouse_orchestration.sources.broker import broker_server
from lakehouse_orchestration.storage.locks import claimed, is_locked

from lake import Lake, wait_for


def test_a_stream_follows_its_topic_reports_to_dagster_and_finishes_its_batch_on_sigterm(lake):
    lake.declare("t", {"id": "int"}, key=["id"])
    lake.produce("t", [{"id": 1}])
    with lake.start("stream") as command:
        try:
            wait_for(lambda: lake.store("t").has("silver") and lake.rows("t", "id") == [1])
            lake.sync("t", [{"id": 2}])
            lake.produce("t", [{"id": 3}])
            wait_for(lambda: lake.rows("t", "offset", layer="bronze") == [0, 1, 2])
        finally:
            command.terminate()
        output = command.communicate(timeout=120)[0]
    assert (command.returncode, lake.rows("t", "id")) == (0, [1, 2, 3]), output
    with instance_of(lake.project) as instance:
        event = instance.get_latest_materialization_event(dg.AssetKey(["silver", "t"]))
    assert event.asset_materialization.metadata["dagster/row_count"].value == 3


def test_a_backlog_takes_turns_with_other_tables_and_a_new_table_is_followed(lake):
    lake.configure(spark=lake.settings["spark"] | {"tables_at_once": 1}, ingest={"batch_interval_ms": 0})
    lake.declare("busy", {"id": "int"}, key=["id"], source={"batch_records": 1})
    lake.declare("quiet", {"id": "int"}, key=["id"])
    lake.produce("busy", [{"id": key} for key in range(12)])
    lake.produce("quiet", [{"id": 1}])
    stopping, turns = threading.Event(), []

    def report(engine, name, synced):
        turns.extend([name] * synced.landed.records)

    with ThreadPoolExecutor(1) as beside:
        running = beside.submit(stream, lake.project, None, stopping, report)
        try:
            wait_for(lambda: len(turns) == 13)
            lake.declare("later", {"id": "int"}, key=["id"])
            lake.produce("later", [{"id": 7}])
            wait_for(lambda: "later" in turns)
        finally:
            stopping.set()
        running.result()
    assert turns.index("quiet") < 4
    assert (lake.rows("busy", "id"), lake.rows("later", "id")) == (list(range(12)), [7])


def test_a_second_stream_of_a_table_is_refused_and_does_not_wait(lake):
    lake.declare("t", {"id": "int"}, key=["id"])
    with claimed(lake.project, stream_lock("t")), lake.start("stream") as second:
        try:
            output = second.communicate(timeout=120)[0]
        finally:
            second.kill()
    assert second.returncode == 2 and "already follows t" in output, output


def test_many_tables_are_shared_among_processes_which_all_end_if_one_does(lake):
    names = [f"t{number}" for number in range(2 * TABLES_A_PROCESS)]
    lake.create_topic("all")
    for name in names:
        lake.declare(name, {"id": "int"}, key=["id"], source={"topic": lake.topic("all")})
    lake.produce("all", [{"id": 1}])
    with lake.start("stream") as command:
        try:
            wait_for(lambda: all(lake.store(name).progress.records for name in names))
            workers = [each for each in psutil.Process(command.pid).children() if "spawn_main" in each.cmdline()[-2]]
            assert len(workers) == 2
            workers[0].kill()
            output = command.communicate(timeout=120)[0]
        finally:
            command.kill()
    assert command.returncode == 1 and "A process of the stream ended with the code -9" in output, output
    assert not workers[1].is_running()
    assert [lake.rows(name, "id") for name in names] == [[1]] * len(names)
    with instance_of(lake.project) as instance:
        assert all(instance.get_latest_materialization_event(dg.AssetKey(["silver", name])) for name in names)


@contextlib.contextmanager
def streaming(lake, output):
    """Gives a function that returns what the stream has said so far."""
    with output.open("w") as file, lake.start("stream", stdout=file) as command:

        def said():
            assert command.poll() is None, output.read_text()
            return output.read_text()

        try:
            yield said
        finally:
            command.terminate()
    assert command.returncode == 0 and "Traceback" not in output.read_text(), output.read_text()


def has_rows(lake, name, ids):
    return lake.store(name).progress.records == len(ids) and lake.rows(name, "id") == ids


def test_a_stream_lets_go_of_a_table_whose_file_is_removed_and_follows_it_again(lake, tmp_path):
    for name in ("kept", "removed"):
        lake.declare(name, {"id": "int"}, key=["id"], source={"batch_records": 1})
    lake.produce("removed", [{"id": key} for key in range(40)])
    with streaming(lake, tmp_path / "log") as said:
        wait_for(lambda: "removed: processed" in said())
        (lake.root / "tables" / "removed.yaml").unlink()
        wait_for(lambda: "No longer following removed" in said(), 30)
        assert not is_locked(lake.project, stream_lock("removed"))
        lake.produce("kept", [{"id": 1}])
        wait_for(lambda: said() and has_rows(lake, "kept", [1]))
        lake.redeclare("removed")
        lake.produce("removed", [{"id": 40}])
        wait_for(lambda: said() and has_rows(lake, "removed", list(range(41))))
        assert "error" not in said() and "warning" not in said()


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=False).returncode:
        pytest.skip("this user may not mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(64 << 20))


def test_a_stream_names_a_full_disk_and_goes_on_with_its_broker_once_there_is_room(small_disk, tmp_path):
    with Lake(small_disk / "project", {}) as lake, contextlib.ExitStack() as servers:
        servers.callback((broker := broker_server(lake.project)).stop)
        lake.declare("t", {"id": "int"}, key=["id"])
        lake.produce("t", [{"id": 1}])
        with streaming(lake, tmp_path / "log") as said:
            wait_for(lambda: said() and has_rows(lake, "t", [1]))
            fill(small_disk)
            # Kafka ends itself at its next write.
            broker.stop()
            wait_for(lambda: f"The disk that holds {lake.root}" in said())
            (small_disk / "filler").unlink()
            wait_for(lambda: said() and broker.running())
            lake.produce("t", [{"id": 2}])
            wait_for(lambda: said() and has_rows(lake, "t", [1, 2]))


def test_a_command_names_a_full_disk_and_loses_nothing(servers, small_disk):
    with Lake(small_disk / "project", servers[0]) as lake:
        lake.declare("t", {"id": "int"}, key=["id"])
        lake.sync("t", [{"id": 1}])
        lake.produce("t", [{"id": 2}])
        fill(small_disk)
        for command in ("sync", "pause t", "backfill t --full"):
            assert f"The disk that holds {lake.root}" in lake.run(*command.split(), expect=1).stderr
        (small_disk / "filler").unlink()
        lake.run("sync")
        assert lake.rows("t", "id") == [1, 2] and lake.assert_sound("t")


def test_a_stream_whose_table_is_removed_between_two_turns_ends_cleanly(lake, monkeypatch):
    """The turn has been given, and its thread begins only after the stream has seen the file go."""
    lake.declare("t", {"id": "int"}, key=["id"])
    lake.produce("t", [{"id": 1}])
    stopping, errors, begin_turn = threading.Event(), [], streams._Stream._turn

    def late_turn(running, *arguments):
        (lake.root / "tables" / "t.yaml").unlink()
        wait_for(lambda: not running._project.tables)
        try:
            begin_turn(running, *arguments)
        finally:
            stopping.set()

    monkeypatch.setattr(streams._Stream, "_turn", late_turn)
    stream(lake.project, None, stopping, lambda engine, name, synced: errors.extend(synced.errors))
    assert errors == [] and lake.store("t").progress.records == 1

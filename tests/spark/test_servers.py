"""The embedded servers' ports."""

from lakehouse_orchestration.spark.servers import Server, free_port


def test_two_projects_that_start_at_once_get_different_ports_and_each_keeps_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_CACHE", str(tmp_path))
    first, second, usual = Server("broker", tmp_path / "a"), Server("broker", tmp_path / "b"), free_port()
    assert first.choose_port(usual) == usual
    assert second.choose_port(usual) != usual
    assert first.choose_port(usual) == usual

"""A person's command is killed while it works. Where the runbook says to run it again, that is done, and no more."""

import time

from deltalake import DeltaTable

from chaos.server_faults import has_lock_open
from chaos.site import kill
from chaos.waiting import when
from lakehouse_orchestration.storage.locks import claimed


def _killed(site, rng, table, *arguments):
    command = site.start(*arguments)
    when(lambda: command.poll() is not None or has_lock_open(site, command, table), 60)
    time.sleep(2 * rng.random() ** 3)
    is_hit = command.poll() is None and kill(command, with_children=False)
    command.wait()
    return is_hit


def _finished(site, *arguments):
    """The first tries may meet a server that an earlier fault has killed."""
    for _ in range(3):
        if site.start(*arguments).wait() == 0:
            return
    raise AssertionError((site.root / f"{arguments[0]}.log").read_text())


def kill_backfill(site, rng, _):
    return _killed(site, rng, table := rng.choice(list(site.tables)), "backfill", table, "--full")


def kill_maintain(site, rng, _):
    return _killed(site, rng, table := rng.choice(list(site.tables)), "maintain", table)


def kill_repair(site, rng, _):
    """Of silver's newest commit, which is cut short first."""
    table = rng.choice(list(site.tables))
    # Under the lock, or the stream's next commit could come between.
    with claimed(site.project, table):
        newest = max((site.project.storage / "silver" / table / "_delta_log").glob("[0-9]*.json"))
        cut = newest.with_suffix(".cut")
        cut.write_bytes(newest.read_bytes()[:40])
        cut.replace(newest)
    is_hit = _killed(site, rng, table, "repair", table)
    _finished(site, "repair", table)
    return is_hit


def kill_rewind(site, rng, _):
    table = rng.choice(list(site.tables))
    version = DeltaTable(site.project.storage / "silver" / table).version()
    arguments = ("rewind", table, "--to", str(version), "--yes")
    is_hit = _killed(site, rng, table, *arguments)
    _finished(site, *arguments)
    _finished(site, "resume", table)
    return is_hit


def kill_erase(site, rng, _):
    arguments = ("erase", "--subject", str(site.traffic.erase(rng)), "--yes")
    is_hit = _killed(site, rng, rng.choice(list(site.tables)), *arguments)
    _finished(site, *arguments)
    return is_hit


ON_DISK = {kill_backfill: 5, kill_maintain: 5, kill_repair: 3, kill_rewind: 3, kill_erase: 1}

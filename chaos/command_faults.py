"""A person's command is hit while it works. Where the runbook says to run it again, that is done, and no more."""

import time

from deltalake import DeltaTable

from chaos.server_faults import has_lock_open
from chaos.site import kill
from chaos.waiting import when
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.locks import claimed


def _finish(site, *arguments):
    """The first tries may meet a server that an earlier fault has killed."""
    for _ in range(3):
        if site.start(*arguments).wait() == 0:
            return
    raise AssertionError((site.root / f"{arguments[0]}.log").read_text())


def backfill(site, _, table, interrupted):
    return interrupted("backfill", table, "--full")


def maintain(site, _, table, interrupted):
    return interrupted("maintain", table)


def repair(site, _, table, interrupted):
    """Of silver's newest commit, which is cut short first."""
    # Under the lock, or the stream's next commit could come between.
    with claimed(site.project, table):
        newest = max((site.project.storage / "silver" / table / "_delta_log").glob("[0-9]*.json"))
        write_atomically(newest, newest.read_bytes()[:40])
    is_hit = interrupted("repair", table)
    _finish(site, "repair", table)
    return is_hit


def rewind(site, _, table, interrupted):
    with claimed(site.project, table):
        version = DeltaTable(site.project.storage / "silver" / table).version()
    time.sleep(1)
    is_hit = interrupted(*(arguments := ("rewind", table, "--to", str(version), "--yes")))
    _finish(site, *arguments)
    _finish(site, "resume", table)
    return is_hit


def erase(site, rng, _, interrupted):
    is_hit = interrupted(*(arguments := ("erase", "--subject", str(site.traffic.erase(rng)), "--yes")))
    _finish(site, *arguments)
    return is_hit


def _kill(_, command):
    kill(command, with_children=False)


def _power_loss(site, _):
    site.lose_power()


def _full_disk(site, command):
    with site.full_disk():
        when(lambda: command.poll() is not None, 5)


def _fault(blow, run):
    def fault(site, rng, _):
        table = rng.choice(list(site.tables))

        def interrupted(*arguments):
            command = site.start(*arguments)
            when(lambda: command.poll() is not None or has_lock_open(site, command, table), 60)
            time.sleep(2 * rng.random() ** 3)
            if is_hit := command.poll() is None:
                blow(site, command)
            command.wait()
            return is_hit

        return run(site, rng, table, interrupted)

    fault.__name__ = f"{blow.__name__[1:]}_{run.__name__}"
    return fault


_COMMANDS = {backfill: 5, maintain: 5, repair: 3, rewind: 3, erase: 1}
ON_DISK = {
    _fault(blow, run): blow_weight * weight
    for blow, blow_weight in {_kill: 3, _power_loss: 1, _full_disk: 1}.items()
    for run, weight in _COMMANDS.items()
}

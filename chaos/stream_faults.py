"""Faults of the stream that follows one table. Each returns whether it found something to hit."""

import contextlib
import datetime
import time

import psutil

from chaos.site import kill
from chaos.waiting import when
from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.storage.locks import is_locked

_DAY = 86_400


def kill_stream(site, _, table):
    return kill(site.streams[table], with_children=False)


def full_disk(site, rng, _):
    with site.full_disk():
        time.sleep(rng.uniform(1, 8))
    return True


def power_loss(site, *_):
    site.lose_power()
    return True


def freeze_stream(site, rng, table):
    with contextlib.suppress(psutil.Error):
        (stream := site.streams[table]).suspend()
        time.sleep(0.3 + 12 * rng.random() ** 8)
        stream.resume()
        return True
    return False


def outlast_lease(site, rng, table):
    """The stream is frozen while it holds the table. It wakes once a `sync` has taken the lease and has committed."""
    stream = site.streams[table]

    def is_frozen_with_lock():
        stream.suspend()
        with contextlib.suppress(Unavailable):
            if is_locked(site.project, table):
                return True
        return stream.resume()

    with contextlib.suppress(psutil.Error):
        if when(is_frozen_with_lock, 20):
            before, rival = site.records(table), site.start("sync", table)
            when(lambda: site.records(table) > before or rival.poll() is not None, 180)
            has_lost_lease = site.records(table) > before
            stream.resume()
            return has_lost_lease
    return False


def change_schema(site, rng, table):
    """The source gains a column, and the stream is killed at about the time that it adds it."""
    site.traffic.add_column()
    time.sleep(rng.uniform(0.2, 1.5))
    return kill_stream(site, rng, table)


def jump_own_clock(site, rng, table):
    """To as much as a week ahead of the other processes, or behind them."""
    site.set_clock_error(table, rng.uniform(-7, 7) * _DAY)
    return True


def jump_source_clock(site, rng, _):
    site.traffic.clock_error = datetime.timedelta(days=rng.uniform(-365, 365))
    return True


_ANYWHERE = {kill_stream: 35, freeze_stream: 22, change_schema: 2, jump_own_clock: 10, jump_source_clock: 4}
ON_DISK, ON_S3 = _ANYWHERE | {full_disk: 15, power_loss: 15}, _ANYWHERE | {outlast_lease: 2}

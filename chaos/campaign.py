"""Draws faults against one site, one at a time, and checks its tables after each round."""

import random
import time

import pyarrow
from deltalake import DeltaTable

from chaos import command_faults, server_faults, stream_faults
from chaos.site import STREAMED
from chaos.traffic import Traffic
from chaos.waiting import when
from lakehouse_orchestration.storage.delta_log import for_delta_rs

# How long a table may take to be at work again, and how many faults pass between two checks.
RECOVERY_SECONDS, ROUND = 600, 50


def on_commands(hits):
    return sum(hits[fault.__name__] for fault in command_faults.ON_DISK)


def drawn(rng, weights):
    """Each kind once, and then by weight."""
    yield from rng.sample(list(weights), len(weights))
    while True:
        yield rng.choices(list(weights), list(weights.values()))[0]


class Campaign:
    """A fault is drawn only once every table has committed again, so each meets a working lake.

    `hits` counts the faults by name. A command is hit whenever at most half of those have hit one.
    """

    def __init__(self, site, seed, names, hits):
        self.site, self.seed, self.hits, self._started_at = site, seed, hits, time.monotonic()
        self._rng = random.Random(seed)
        groups = (
            [{}, server_faults.ON_S3 | stream_faults.ON_S3]
            if site.object_store
            else [command_faults.ON_DISK, server_faults.ON_DISK | stream_faults.ON_DISK]
        )
        chosen = [{fault: weight for fault, weight in group.items() if fault.__name__ in names} for group in groups]
        self._of_commands, self._others = (group and drawn(random.Random(seed), group) for group in chosen)

    def run(self, count):
        site, goal = self.site, self.hits.total() + count
        site.traffic = Traffic(site.broker, self.seed)
        site.traffic.start()
        site.start_services()
        try:
            while (self._of_commands or self._others) and self.hits.total() < goal:
                round_end = min(goal, self.hits.total() + ROUND)
                while self.hits.total() < round_end:
                    self._wait_for_commits()
                    self._strike()
                self._check()
        finally:
            site.traffic.stop()
            site.close()

    def _wait_for_commits(self):
        # A killed writer's last commit may still be on its way.
        time.sleep(0.2)
        for table, before in {table: self.site.records(table) for table in self.site.tables}.items():
            has_committed = when(lambda t=table, before=before: self.site.records(t) > before, RECOVERY_SECONDS)
            assert has_committed, f"{table} has stopped"

    def _strike(self):
        site, rng = self.site, self._rng
        is_due = 2 * on_commands(self.hits) <= self.hits.total()
        fault = next((is_due and self._of_commands) or self._others or self._of_commands)
        table = "sensed" if fault in server_faults.ON_DISK and not site.object_store else rng.choice(list(STREAMED))
        time.sleep(0.5 * rng.random())
        if fault(site, rng, table):
            self.hits[fault.__name__] += 1
            applied = ", ".join(f"{site.records(name):,} {name}" for name in site.tables)
            seconds = time.monotonic() - self._started_at
            print(f"{seconds:5.0f} s {self.hits.total():4} {fault.__name__:20} {site.traffic.sent:,} sent, {applied}")

    def _check(self):
        site, traffic = self.site, self.site.traffic
        with traffic.paused():
            is_settled = when(lambda: all(site.records(name) >= traffic.sent for name in site.tables), RECOVERY_SECONDS)
            assert is_settled, "the lake did not catch up"
            for name in site.tables:
                silver, bronze = (
                    DeltaTable(**for_delta_rs(site.project.storage / layer / name)) for layer in ("silver", "bronze")
                )
                rows = pyarrow.table(silver.scan(traffic.columns))
                assert rows.sort_by("id").to_pylist() == traffic.expected(), f"{name} differs"
                assert bronze.to_pyarrow_dataset().count_rows() == traffic.sent, f"{name} lost or doubled records"
            assert site.start("verify").wait() == 0, (site.root / "verify.log").read_text()
            print(
                f"After {self.hits.total()} faults and {traffic.sent:,} records, "
                f"all tables equal the source's {len(traffic.expected()):,} rows, and verify passes."
            )

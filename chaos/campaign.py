"""Draws faults against one site, in several lanes at once, and checks its tables after each round."""

import collections
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from deltalake import DeltaTable

from chaos import command_faults, server_faults, stream_faults
from chaos.site import STREAMED
from chaos.traffic import Traffic
from chaos.waiting import when
from lakehouse_orchestration.storage.delta_log import for_delta_rs

# How long a table may take to be at work again, and how many faults pass between two checks.
RECOVERY_SECONDS, ROUND = 600, 200


def drawn(rng, groups):
    """Each kind once, and then by weight."""
    for weights in groups:
        yield from rng.sample(list(weights), len(weights))
    weights = {fault: weight for group in groups for fault, weight in group.items()}
    while weights:
        yield rng.choices(list(weights), list(weights.values()))[0]


class Campaign:
    """A lane draws its next fault only once its table has committed again, so each fault meets a working table."""

    def __init__(self, site, seed, names):
        self.site, self.seed, self.hits = site, seed, collections.Counter()
        self._started_at, self._failed, self._counting = time.monotonic(), threading.Event(), threading.Lock()
        self._left = 0
        if site.object_store:
            lanes = [("streamed", [stream_faults.ON_S3]), ("on_spark", [server_faults.ON_S3, stream_faults.ON_S3])]
        else:
            lanes = [(name, [stream_faults.ON_DISK]) for name in STREAMED]
            lanes.append(("sensed", [server_faults.ON_DISK, command_faults.ON_DISK]))
        self._lanes = []
        for number, (table, groups) in enumerate(lanes):
            chosen = [{fault: group[fault] for fault in group if fault.__name__ in names} for group in groups]
            order, timing = (random.Random(f"{seed} {number} {use}") for use in ("order", "timing"))
            self._lanes += [(table, drawn(order, chosen), timing)] if any(chosen) else []

    def run(self, count):
        site = self.site
        site.traffic = Traffic(site.broker, self.seed)
        site.traffic.start()
        site.start_services()
        try:
            assert when(lambda: all(map(site.records, site.tables)), RECOVERY_SECONDS), "the lake did not start"
            while self._lanes and (left := count - self.hits.total()):
                self._left = min(ROUND, left)
                with ThreadPoolExecutor(len(self._lanes)) as threads:
                    list(threads.map(self._lane, self._lanes))
                self._check()
        finally:
            site.traffic.stop()
            site.close()

    def _take(self, count):
        with self._counting:
            has_room = self._left >= count
            self._left -= count * has_room
            return has_room

    def _lane(self, lane):
        site, (table, faults, rng) = self.site, lane
        try:
            while self._has_committed(table) and self._take(1):
                time.sleep(0.5 * rng.random())
                if (fault := next(faults))(site, rng, table):
                    self.hits[fault.__name__] += 1
                    applied = ", ".join(f"{site.records(name):,} {name}" for name in site.tables)
                    seconds, sent = time.monotonic() - self._started_at, site.traffic.sent
                    print(
                        f"{seconds:5.0f} s {self.hits.total():4} {table:8} {fault.__name__:18} {sent:,} sent, {applied}"
                    )
                else:
                    self._take(-1)
        except BaseException:
            self._failed.set()
            raise

    def _has_committed(self, table):
        # A killed writer's last commit may still be on its way.
        time.sleep(0.2)
        before = self.site.records(table)

        def is_over():
            return self._failed.is_set() or not self._left

        assert when(lambda: is_over() or self.site.records(table) > before, RECOVERY_SECONDS), f"{table} has stopped"
        return not is_over()

    def _check(self):
        site, traffic = self.site, self.site.traffic
        with traffic.paused():
            is_settled = when(lambda: all(site.records(name) >= traffic.sent for name in site.tables), RECOVERY_SECONDS)
            assert is_settled, "the lake did not catch up"
            for name in site.tables:
                silver, bronze = (
                    DeltaTable(**for_delta_rs(site.project.storage / layer / name)) for layer in ("silver", "bronze")
                )
                rows = silver.to_pyarrow_table(columns=traffic.columns)
                assert rows.sort_by("id").to_pylist() == traffic.expected(), f"{name} differs"
                assert bronze.to_pyarrow_dataset().count_rows() == traffic.sent, f"{name} lost or doubled records"
            assert site.start("verify").wait() == 0, (site.root / "verify.log").read_text()
            print(
                f"After {self.hits.total()} faults and {traffic.sent:,} records, "
                f"all tables equal the source's {len(traffic.expected()):,} rows, and verify passes."
            )

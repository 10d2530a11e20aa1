"""`make chaos`, or a shorter one: `make chaos ARGS="--faults 8 --seed 2"`. It needs Linux."""

import argparse
import collections
import pathlib
import random
import shutil
import sys
import tempfile
import time

from deltalake import DeltaTable

from chaos import commands, faults
from chaos.site import TABLES, Site
from chaos.traffic import Traffic
from lakehouse_orchestration.sources.broker import ensure_broker

# How long a fault waits for the lake to be at work again, and how long the lake gets to settle after the last.
PATIENCE, SETTLING = 45, 600
WEIGHTS = faults.WEIGHTS | commands.WEIGHTS


def supervising(site, condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        site.supervise()
        time.sleep(0.2)
    return condition()


def drawn(rng, names):
    """Each kind once, and then by weight."""
    for weights in (faults.WEIGHTS, commands.WEIGHTS):
        yield from (each for each in rng.sample(list(weights), len(weights)) if each.__name__ in names)
    weights = {each: weight for each, weight in WEIGHTS.items() if each.__name__ in names}
    while True:
        yield rng.choices(list(weights), list(weights.values()))[0]


def campaign(site, count, seed, names):
    order, rng, hits = random.Random(seed), random.Random(seed), collections.Counter()
    traffic, start = Traffic(ensure_broker(site.project), seed), time.monotonic()
    site.traffic = traffic
    traffic.start()
    assert supervising(site, lambda: all(site.progress(name).get("records") for name in TABLES), SETTLING), "no start"
    for attempt, fault in enumerate(drawn(order, names)):
        if hits.total() == count:
            break
        assert attempt < 10 + 2 * count, "too many faults found nothing to hit"
        batch = site.progress("streamed", "bronze")["batch"]
        supervising(site, lambda before=batch: site.progress("streamed", "bronze")["batch"] > before, PATIENCE)
        time.sleep(rng.uniform(0, 4))
        hits[fault.__name__] += fault(site, rng)
        applied = ", ".join(f"{site.progress(name)['records']:,} {name}" for name in TABLES)
        print(
            f"{time.monotonic() - start:5.0f} s {hits.total():3} {fault.__name__:18} {traffic.sent:,} sent, {applied}"
        )
    assert supervising(site, lambda: site.server("kafka").running(), SETTLING), "the broker did not come back"
    traffic.finish()
    is_settled = supervising(site, lambda: all(site.progress(n)["records"] >= traffic.sent for n in TABLES), SETTLING)
    assert is_settled, "the lake did not catch up"
    site.stop_services()
    for name in TABLES:
        rows = DeltaTable(site.project.storage / "silver" / name).to_pyarrow_table(columns=traffic.columns)
        assert rows.sort_by("id").to_pylist() == traffic.expected(), f"{name} differs"
        assert DeltaTable(site.project.storage / "bronze" / name).to_pyarrow_dataset().count_rows() == traffic.sent
    assert site.start("verify").wait() == 0, (site.root / "verify.log").read_text()
    print(f"{hits.total()} faults ({', '.join(f'{n} {name}' for name, n in hits.items())}).")
    print(
        f"All tables equal the source's {len(traffic.expected()):,} rows after {traffic.sent:,} records; verify passes."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    names = [each.__name__ for each in WEIGHTS]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these kinds of fault")
    options, site = parser.parse_args(), Site(pathlib.Path(tempfile.mkdtemp(prefix="lakehouse-chaos-")))
    sys.stdout.reconfigure(line_buffering=True)
    print(f"In {site.root}, which is kept if the campaign fails")
    try:
        campaign(site, options.faults, options.seed, options.only)
    finally:
        site.stop_services()
        site.start("down").wait()
    shutil.rmtree(site.root)


main()

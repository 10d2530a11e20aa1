"""Whether a batch's cost follows the batch: in a large table with deletion vectors, and in a folder of many files."""

import json
import random
import statistics
import time

from deltalake import write_deltalake

from benchmarks.memory import Peak, resident
from benchmarks.peers import Peer, rows_of, streamed
from benchmarks.workload import COLUMNS
from lakehouse_orchestration.sources.files import list_files

# A file gets its key index in its second batch.
WARM_ROUNDS, ROUNDS = 2, 5


def with_deletion_vectors(bench, name, count, **keys):
    """The table has `count` rows. Returns the median seconds of a batch, by `stream` and by the native script."""
    file, topic, rng = bench.root / "tables" / f"{name}.yaml", f"{name}_{len(keys)}", random.Random(1)
    declared = json.loads(file.read_text())
    bench.create_topic(topic)
    source = declared["source"] | {"topic": topic}
    file.write_text(json.dumps(declared | keys | {"source": source, "delta_features": ["deletion_vectors"]}))
    bench.sync(name)
    bench.pause_marker(name).touch()
    with Peer(bench, "native") as native, bench.streaming(name) as stream:
        write_deltalake(native.folder / topic, bench.select(bench.delta(name), f"SELECT {', '.join(COLUMNS)} FROM t"))
        rounds = []
        for _ in range(WARM_ROUNDS + ROUNDS):
            bench.produce(topic, rng.sample(range(count), 10_000), "u")
            rounds.append((streamed(bench, name), native.catch_up(topic, 10_000)))
        memory, mapped = resident(stream), stream.memory_info().shared
    bench.pause_marker(name).unlink()
    assert rows_of(bench, native.delta(topic)).equals(rows_of(bench, bench.delta(name)))
    ours, theirs = map(statistics.median, zip(*rounds[WARM_ROUNDS:], strict=True))
    first = ", ".join(f"{seconds:.1f}" for seconds, _ in rounds[:WARM_ROUNDS])
    print(f"  {name:12} {keys or ''} {ours:.2f} s (at first {first}), native {theirs:.2f} s")
    print(f"  {'':12} {memory / 1e9:.2f} GB resident, of which {mapped / 1e9:.2f} are pages of files")
    return ours, theirs


def large_tables(bench):
    print("`backfill --full` and `verify` of 20,000,000 rows against 2,000,000")
    sizes, seconds = {"one_million": 1_000_000, "two_million": 2_000_000, "twenty_million": 20_000_000}, {}
    for name, count in sizes.items():
        bench.declare(name)
        bench.produce(name, range(count), "c")
        with Peak(bench.processes) as peak:
            print(f"  {name:14} its load: {bench.sync(name):.1f} s, peak {peak.gigabytes:.1f} GB")
        for command in (["backfill", name, "--full"], ["verify", name]) if count > 1_000_000 else ():
            with Peak(bench.processes) as peak:
                seconds[name, command[0]] = taken = bench.run(*command)
            ratio = taken / seconds["two_million", command[0]]
            print(f"  {name:14} {command[0]}: {taken:.1f} s, {ratio:.1f} times as long, peak {peak.gigabytes:.1f} GB")
        assert bench.count(name) == count
    print("10,000 random updates by stream, with deletion vectors")
    small, _ = with_deletion_vectors(bench, "one_million", sizes["one_million"])
    history, _ = with_deletion_vectors(bench, "one_million", sizes["one_million"], history=True)
    print(f"  with history it takes {history / small:.2f} times as long")
    large, native = with_deletion_vectors(bench, "twenty_million", sizes["twenty_million"])
    print(f"  the larger table takes {large / small:.2f} times as long, and is {native / large:.1f} times native speed")


def many_files(bench):
    print("One new file in a folder with 100,000 already read, against one with 100")
    seconds = []
    for count in (100, 100_000):
        name = f"files_{count}"
        (bench.root / name).mkdir()
        for number in range(count):
            (bench.root / name / f"{number}.json").write_text(f'{{"id":{number}}}')
        bench.declare(name, [], source={"files": name})
        bench.sync(name)
        (bench.root / name / "new.json").write_text('{"id":-1}')
        start = time.perf_counter()
        list_files(bench.project, name)
        listing, whole = time.perf_counter() - start, bench.sync(name)
        assert bench.count(name) == count + 1
        print(f"  {count:7,} files: {whole:.1f} s, of which listing is {listing:.1f} s")
        seconds.append(whole - listing)
    print(f"  apart from listing, it takes {seconds[1] / seconds[0]:.2f} times as long")

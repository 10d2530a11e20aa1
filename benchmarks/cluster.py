"""A backlog on a standalone cluster of one worker and of two, and the textbook pipeline on the same cores."""

import os

from benchmarks.peers import WARM_UP, Peer, rows_of
from chaos.standalone import cluster
from lakehouse_orchestration.spark.servers import free_port

COUNT = int(os.environ.get("BENCH_CLUSTER_EVENTS", "5000000"))


def on_a_cluster(bench):
    print(f"{COUNT:,} events into an empty table, on workers of one core each")
    bench.forget_tables()
    for topic, count in (("cluster_warming", WARM_UP), ("cluster", COUNT)):
        bench.create_topic(topic)
        bench.produce(topic, range(count), "c")
    seconds = {}
    for workers in (1, 2):
        port, name = free_port(), f"on_{workers}"
        conf = {"spark.sql.shuffle.partitions": 2, "spark.databricks.delta.snapshotPartitions": 1}
        remote = {"remote": f"sc://localhost:{port}", "conf": conf | {"spark.ui.enabled": False}}
        with (
            bench.settings(
                kafka={"bootstrap_servers": bench.broker}, spark=remote, ingest={"cluster_records": 200_000}
            ),
            cluster(bench.root / f"{name}_servers", bench.root, port, workers=workers, hides_project=False),
        ):
            # The first is for the young JVMs, as the textbook's is.
            for table, topic in ((f"{name}_warming", "cluster_warming"), (name, "cluster")):
                bench.declare(table, source={"topic": topic, "format": "debezium"})
                seconds[workers] = bench.sync(table)
            assert "records on the cluster" in bench.output and "in this process" not in bench.output, bench.output
        print(f"  {workers} worker{'s'[: workers - 1]:1} {seconds[workers]:6.1f} s")
    with Peer(bench, "textbook") as textbook:
        textbook.catch_up("cluster_warming", WARM_UP)
        theirs = textbook.catch_up("cluster", COUNT)
    expected = rows_of(bench, textbook.delta("cluster"))
    assert all(rows_of(bench, bench.delta(f"on_{workers}")).equals(expected) for workers in seconds)
    print(f"  textbook  {theirs:6.1f} s; all tables are equal")
    print(f"  two workers are {seconds[1] / seconds[2]:.2f} times as fast as one")
    print(f"  and {theirs / seconds[2]:.2f} times as fast as the textbook")

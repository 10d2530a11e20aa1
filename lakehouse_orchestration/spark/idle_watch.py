"""Stops the embedded engine once it has had no client for a while. Runs as a small process of its own."""

import os
import sys
import time
from pathlib import Path

from lakehouse_orchestration.spark.servers import Server
from lakehouse_orchestration.storage.processes import identify, live_process


def register_client(server: Server) -> None:
    clients = server.folder / "clients"
    clients.mkdir(exist_ok=True)
    (clients / identify(os.getpid())).touch()


def live_clients(server: Server) -> list[Path]:
    return [client for client in server.folder.glob("clients/*") if live_process(client.name)]


def _last_use(server: Server, known: float) -> float:
    for client in server.folder.glob("clients/*"):
        if live_process(client.name):
            known = time.time()
        else:
            known = max(known, client.stat().st_mtime)
            client.unlink()
    return known


def watch(server: Server, idle_seconds: float) -> None:
    watched = server.last_record().get("process", "")
    last_use = time.time()
    while live_process(watched):
        with server.lock():
            last_use = _last_use(server, last_use)
            if time.time() - last_use > idle_seconds and live_process(watched):
                server.stop()
        time.sleep(1)


if __name__ == "__main__":
    watch(Server("Spark engine", Path(sys.argv[1])), float(sys.argv[2]))

"""Dagster's UI and daemon in the background, reloaded when the project's files change."""

from __future__ import annotations

import contextlib
import json
import logging
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from lakehouse_orchestration.config import urls
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.scaffold import WORKSPACE
from lakehouse_orchestration.spark.servers import LOOPBACK, Server, free_port
from lakehouse_orchestration.storage.dagster_home import dagster_home
from lakehouse_orchestration.storage.project import Project, load_project
from lakehouse_orchestration.storage.watching import files_stamp

log = logging.getLogger(__name__)
_USUAL_PORT = 3000
_WATCHED = (
    "*.py",
    "dbt_project/*.yml",
    *(f"dbt_project/{folder}/**/*.*" for folder in ("models", "macros", "tests", "seeds")),
)


def ask(port: int, query: str, host: str = LOOPBACK) -> Any:
    """A GraphQL answer, or None while the UI is not up."""
    with contextlib.suppress(OSError, ValueError):
        answer = urls.request(f"http://{host}:{port}/graphql", {"query": query}, timeout=120, direct=True)
        return json.loads(answer).get("data")
    return None


def ui_server(project: Project) -> Server:
    return Server("Dagster UI", project.runtime / "ui")


def ensure_ui(project: Project, port: int | None, host: str = LOOPBACK) -> str:
    server = ui_server(project)
    with server.lock():
        if not server.running():
            chosen = free_port(port) if port else server.choose_port(server.last_record().get("port", _USUAL_PORT))
            if port and chosen != port:
                raise UsageError(f"Port {port} is taken. Give another with --port.")
            log.info("Starting Dagster")
            environment = {"DAGSTER_HOME": str(dagster_home(project)), "LAKEHOUSE_PROJECT": str(project.root)}
            environment["LAKEHOUSE_ENV"] = project.environment or ""
            server.start([sys.executable, "-m", __name__, str(chosen), host], environment, port=chosen, host=host)
        chosen, host = server.last_record()["port"], server.last_record().get("host", LOOPBACK)
    server.wait_until(lambda: ask(chosen, "{version}", host) is not None)
    return f"http://{host}:{chosen}"


def _serve(port: int, host: str) -> int:
    project = load_project(with_tables=False)
    workspace = project.root / "workspace.yaml"
    if not workspace.exists():
        workspace = Path("workspace.yaml").resolve()
        workspace.write_text(WORKSPACE)
    command = [
        str(Path(sys.executable).with_name("dg")),
        "dev",
        "-w",
        str(workspace),
        "--host",
        host,
        "--port",
        str(port),
    ]
    with subprocess.Popen(command) as dagster:
        signal.signal(signal.SIGTERM, lambda *_: dagster.terminate())
        loaded = files_stamp(project, *_WATCHED)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return dagster.wait(2)
            stamp = files_stamp(project, *_WATCHED)
            # While a file is wrong the last good definitions stay, and the sensors say what is wrong.
            with contextlib.suppress(UsageError):
                if stamp != loaded and load_project() and ask(port, "mutation {reloadWorkspace {__typename}}", host):
                    loaded = stamp


if __name__ == "__main__":
    sys.exit(_serve(int(sys.argv[1]), sys.argv[2]))

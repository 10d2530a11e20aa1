"""A standalone Spark cluster on loopback, for the tests and the benchmarks."""

import contextlib
import os
import shutil
import subprocess
import sys

from chaos.processes import running
from chaos.waiting import when
from lakehouse_orchestration.spark.java import cache_folder, spark_home
from lakehouse_orchestration.spark.servers import free_port, listens

QUICK_JAVA = "-XX:TieredStopAtLevel=1"


def _subfolder(folder, name):
    (folder / name).mkdir(parents=True)
    return folder / name


def _hiding(folders, command):
    """In a mount namespace in which `folders` are empty, where this user may make one."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        return command
    script = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
    return ["unshare", "-m", "sh", "-c", script, "sh", *folders, "--", *command]


@contextlib.contextmanager
def standalone(folder, workers, *, home=None, hidden=()):
    """Yields the master's URL. Each worker is held to a core of its own, and cannot see the folders `hidden`."""
    master, home, cores = f"spark://127.0.0.1:{free_port()}", home or spark_home(), sorted(os.sched_getaffinity(0))
    daemon = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_DAEMON_MEMORY": "300m", "SPARK_HOME": str(home)}
    daemon["SPARK_DAEMON_JAVA_OPTS"] = f"-Dspark.master.rest.enabled=false {QUICK_JAVA}"

    def spark_class(name, port):
        command = ["bash", home / "bin" / "spark-class", f"org.apache.spark.deploy.{name}"]
        return [*command, "--host", "127.0.0.1", "--port", str(port), "--webui-port", str(free_port())]

    with contextlib.ExitStack() as servers:
        command = spark_class("master.Master", master.rpartition(":")[2])
        servers.enter_context(running(command, _subfolder(folder, "master"), "ALIVE", **daemon))
        for number in range(workers):
            own = _subfolder(folder, f"worker{number}")
            command = [*spark_class("worker.Worker", free_port()), "-c", "1", "-m", "3g", "-d", own, master]
            command = _hiding(hidden, ["taskset", "-c", str(cores[number % len(cores)]), *command])
            servers.enter_context(running(command, own, "Successfully registered", **daemon))
        yield master


@contextlib.contextmanager
def cluster(folder, project, port, *, workers=2, home=None, hides_project=True):
    """With `lakehouse engine` on `port`. The workers do not see the driver's files."""
    driver, hidden = _subfolder(folder, "driver"), [project] if hides_project else []
    shutil.copy(project / "lakehouse.yaml", driver)
    with standalone(folder, workers, home=home, hidden=[*hidden, driver, cache_folder()]) as master:
        command = [sys.executable, "-m", "lakehouse_orchestration", "engine", "--master", master, "--port", str(port)]
        with running(_hiding(hidden, command), driver, "Starting Spark Connect"):
            assert when(lambda: listens(port), 180)
            yield

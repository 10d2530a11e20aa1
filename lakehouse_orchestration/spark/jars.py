"""Fetches jars once into the user's cache, with the Ivy that PySpark ships."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import quoteattr

from filelock import FileLock

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.spark.java import cache_folder, find_java, spark_home, spark_version

# The versions that the jar lists leave open. Delta 4.2 is what EMR has beside Spark 4.1.
_BY_SPARK = {
    "4.1": {"delta": "4.2.0", "hadoop": "3.4.2", "jackson": "2.20.0"},
    "4.2": {"delta": "4.4.1", "hadoop": "3.5.0", "jackson": "2.21.2"},
}


def jars_for(server: str) -> Path:
    """The folder with the jars of one of the lists in `jar_lists`."""
    spark = spark_version()
    series = ".".join(spark.split(".")[:2])
    listed = (Path(__file__).parent / "jar_lists" / f"{server}.txt").read_text()
    lines = listed.format(spark=spark, series=series, **_BY_SPARK[series]).splitlines()
    return fetch(server, [line for line in lines if not line.startswith("#")])


def fetch(name: str, coordinates: Sequence[str]) -> Path:
    """The folder with exactly these `group:artifact:version` jars. It exists only when it is complete."""
    digest = hashlib.sha256("\n".join(coordinates).encode()).hexdigest()[:12]
    folder = cache_folder() / f"{name}-{digest}"
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _download(name, coordinates, Path(scratch))
                shutil.move(Path(scratch) / "jars", folder)
    return folder


def _download(name: str, coordinates: Sequence[str], scratch: Path) -> None:
    mirror = os.environ.get("LAKEHOUSE_MAVEN_URL")
    # The lists are complete, and resolving their POMs would take four times as long as the download.
    (scratch / "settings.xml").write_text(
        '<ivysettings><settings defaultResolver="maven"/><resolvers>'
        '<ibiblio name="maven" m2compatible="true" usepoms="false" useMavenMetadata="false" '
        f"{'root=' + quoteattr(mirror) if mirror else ''}/></resolvers></ivysettings>"
    )
    dependencies = "".join(
        '<dependency org="{}" name="{}" rev="{}"/>'.format(*coordinate.split(":")) for coordinate in coordinates
    )
    (scratch / "ivy.xml").write_text(
        f'<ivy-module version="2.0"><info organisation="lakehouse" module="{name}"/>'
        f"<dependencies>{dependencies}</dependencies></ivy-module>"
    )
    ivy = next((spark_home() / "jars").glob("ivy-*.jar"))
    command = [find_java(), "-XX:TieredStopAtLevel=1", "-jar", str(ivy), "-settings", "settings.xml"]
    command += ["-ivy", "ivy.xml", "-cache", "cache", "-retrieve", "jars/[artifact]-[revision].[ext]"]
    output = []
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    with (
        Progress(*columns, console=Console(stderr=True)) as progress,
        subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as ivy_run,
    ):
        task = progress.add_task(f"Fetching the {name} jars (once)", total=len(coordinates))
        for line in ivy_run.stdout or ():
            output.append(line)
            progress.advance(task, "[SUCCESSFUL" in line)
    if ivy_run.returncode:
        cause = next((line.strip() for line in output if "Server access" in line or "not found" in line), "")
        raise Unavailable(
            f"Could not fetch the {name} jars from Maven. {cause}\n"
            "The first start needs the network. To use a mirror, set LAKEHOUSE_MAVEN_URL."
        )

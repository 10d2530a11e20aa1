"""The jar with the two log stores by which Spark's commits exclude those of other processes."""

import hashlib
import subprocess
import tempfile
import zipfile
from pathlib import Path

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.spark.jars import jars_for
from lakehouse_orchestration.spark.java import cache_folder, find_java, spark_home

FOR_FOLDERS = "lakehouse.LinkingLogStore"
_SOURCES = sorted(Path(__file__).parent.glob("*LogStore.java"))


def jar() -> Path:
    """Compiled with the Janino that Spark ships, since a Java runtime has no compiler."""
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in _SOURCES)).hexdigest()[:12]
    jar = cache_folder() / f"lakehouse-log-store-{digest}.jar"
    if jar.exists():
        return jar
    spark, engine = spark_home() / "jars", jars_for("engine")
    libraries = ":".join(map(str, [*spark.glob("hadoop-client-*"), *engine.glob("delta-storage-*")]))
    with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
        command = [find_java(), "-cp", f"{spark}/*", "org.codehaus.commons.compiler.samples.CompilerDemo"]
        command += ["-d", scratch, "-classpath", libraries, *map(str, _SOURCES)]
        compiled = subprocess.run(command, capture_output=True, text=True, check=False)
        if compiled.returncode:
            raise LakehouseError(f"The log stores do not compile: {compiled.stdout}{compiled.stderr}"[:1500])
        with zipfile.ZipFile(Path(scratch, jar.name), "w") as archive:
            for made in Path(scratch).rglob("*.class"):
                archive.write(made, made.relative_to(scratch))
        Path(scratch, jar.name).replace(jar)
    return jar

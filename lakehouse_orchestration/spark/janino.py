"""Compiles the package's own Java classes with the Janino that Spark ships, since a Java runtime has no compiler."""

import hashlib
import subprocess
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.spark.java import cache_folder, find_java, spark_home


def compiled_jar(
    name: str, sources: Sequence[Path], libraries: Iterable[Path], services: Mapping[str, str] | None = None
) -> Path:
    """`services` names, for an interface, the class that Java's ServiceLoader is to find."""
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]
    jar = cache_folder() / f"lakehouse-{name}-{digest}.jar"
    if jar.exists():
        return jar
    with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
        command = [
            find_java(),
            "-cp",
            f"{spark_home() / 'jars'}/*",
            "org.codehaus.commons.compiler.samples.CompilerDemo",
        ]
        command += ["-d", scratch, "-classpath", ":".join(map(str, libraries)), *map(str, sources)]
        compiled = subprocess.run(command, capture_output=True, text=True, check=False)
        if compiled.returncode:
            raise LakehouseError(f"{jar.name} does not compile: {compiled.stdout}{compiled.stderr}"[:1500])
        with zipfile.ZipFile(Path(scratch, jar.name), "w") as archive:
            for made in Path(scratch).rglob("*.class"):
                archive.write(made, made.relative_to(scratch))
            for interface, provider in (services or {}).items():
                archive.writestr(f"META-INF/services/{interface}", provider)
        Path(scratch, jar.name).replace(jar)
    return jar

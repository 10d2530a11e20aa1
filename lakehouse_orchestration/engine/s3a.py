"""What an engine needs for S3: Hadoop's settings, and the jar with the log store."""

import hashlib
import subprocess
import tempfile
import zipfile
from pathlib import Path

from lakehouse_orchestration.engine.jars import jars_for
from lakehouse_orchestration.engine.java import cache_folder, find_java, spark_home
from lakehouse_orchestration.project import aws
from lakehouse_orchestration.project.bucket import s3_endpoint
from lakehouse_orchestration.project.errors import LakehouseError
from lakehouse_orchestration.project.production import S3Settings

LOG_STORE_KEY, LOG_STORE = "spark.delta.logStore.s3a.impl", "lakehouse.ConditionalLogStore"
KMS_KEY = "spark.hadoop.fs.s3a.encryption.key"
_SOURCE = Path(__file__).with_name("ConditionalLogStore.java")
_TUNING = {
    # Hadoop's own chain knows neither profiles nor the roles of pods.
    "aws.credentials.provider": "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
    "connection.maximum": "200",
    # A batch's files are small, and need not pass through the disk. Four blocks of each stream are in memory at most.
    "fast.upload.buffer": "bytebuffer",
    "multipart.size": "32M",
    # Parquet is read by ranges. The newer default reader keeps blocks of objects that have since been replaced.
    "input.stream.type": "classic",
    "experimental.input.fadvise": "random",
    # Else each folder that Delta makes is first looked up at every level.
    "performance.flags": "mkdir",
    # By default an outage holds a run, and its table's lock, for many minutes. Throttling is retried apart from this.
    "attempts.maximum": "2",
    "retry.limit": "5",
    "connection.establish.timeout": "15s",
}


def spark_settings(s3: S3Settings) -> dict[str, str]:
    own = _TUNING | {"endpoint.region": aws.region(s3.region)}
    if endpoint := s3_endpoint(s3):
        own |= {"endpoint": endpoint, "path.style.access": "true"}
    if s3.kms_key:
        own |= {"encryption.algorithm": "SSE-KMS", "encryption.key": s3.kms_key}
    return {f"spark.hadoop.fs.s3a.{key}": value for key, value in own.items()} | {LOG_STORE_KEY: LOG_STORE}


def jars() -> list[Path]:
    return [*sorted(jars_for("s3").glob("*.jar")), _log_store_jar()]


def _log_store_jar() -> Path:
    """Compiled with the Janino that Spark ships, since a Java runtime has no compiler."""
    jar = cache_folder() / f"lakehouse-log-store-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]}.jar"
    if jar.exists():
        return jar
    spark, engine = spark_home() / "jars", jars_for("engine")
    libraries = ":".join(map(str, [*spark.glob("hadoop-client-*"), *engine.glob("delta-storage-*")]))
    with tempfile.TemporaryDirectory(dir=jar.parent) as scratch:
        command = [find_java(), "-cp", f"{spark}/*", "org.codehaus.commons.compiler.samples.CompilerDemo"]
        command += ["-d", scratch, "-classpath", libraries, str(_SOURCE)]
        compiled = subprocess.run(command, capture_output=True, text=True, check=False)
        if compiled.returncode:
            raise LakehouseError(f"The log store for S3 does not compile: {compiled.stdout}{compiled.stderr}"[:1500])
        with zipfile.ZipFile(Path(scratch, jar.name), "w") as archive:
            for made in Path(scratch).rglob("*.class"):
                archive.write(made, made.relative_to(scratch))
        Path(scratch, jar.name).replace(jar)
    return jar

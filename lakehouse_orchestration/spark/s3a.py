"""What an engine needs for S3: Hadoop's settings and jars."""

from pathlib import Path

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.production import S3Settings
from lakehouse_orchestration.spark.jars import jars_for
from lakehouse_orchestration.storage.bucket import s3_endpoint

LOG_STORE_KEY, LOG_STORE = "spark.delta.logStore.s3a.impl", "lakehouse.ConditionalLogStore"
KMS_KEY = "spark.hadoop.fs.s3a.encryption.key"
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
    return sorted(jars_for("s3").glob("*.jar"))

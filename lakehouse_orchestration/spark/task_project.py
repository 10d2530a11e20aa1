"""What a Spark task is told of the project. Its code and data pass through the cluster's memory and disks."""

from __future__ import annotations

import io
from collections.abc import Collection
from typing import Any, Literal

from lakehouse_orchestration.config.settings import KafkaSettings, Settings

Service = Literal["kafka", "schema_registry"]
# None of these holds a secret. A task reaches the storage with its worker's own credentials.
_FOR_EVERY_TASK = ("storage", "s3", "ingest", "upkeep")


def settings_for_task(settings: Settings, services: Collection[Service]) -> Settings:
    """With the logins of these services, and no other secret."""
    kept = {name: getattr(settings, name) for name in (*_FOR_EVERY_TASK, *services)}
    if settings.kafka and "kafka" not in services:
        # With no address at all, a worker would take the broker for an embedded one.
        kept["kafka"] = KafkaSettings(bootstrap_servers=settings.kafka.bootstrap_servers)
    return Settings.model_construct(**kept)


def pickled_for_task(work: Any, services: Collection[Service]) -> bytes:
    """However `work` refers to the project's settings, it gets only those of `settings_for_task`."""
    from pyspark import cloudpickle

    class TaskPickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Settings):
                return settings_for_task(value, services).__reduce_ex__(self.proto)
            return super().reducer_override(value)  # type: ignore[no-untyped-call]

    TaskPickler(content := io.BytesIO()).dump(work)  # type: ignore[no-untyped-call]
    return content.getvalue()

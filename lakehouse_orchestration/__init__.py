"""Kafka to Delta Lake in Dagster: tables that equal their source, and can prove it."""

from typing import Any

from lakehouse_orchestration.config.import_lock import serialise_imports

# Here, since Dagster's processes and Spark's workers run this package on threads too.
serialise_imports()


def __getattr__(name: str) -> Any:
    # On demand, since importing Dagster takes a second that most commands do not need.
    if name == "build_definitions":
        from lakehouse_orchestration.orchestration.build import build_definitions

        return build_definitions
    if name == "connect":
        from lakehouse_orchestration.gold.client import connect

        return connect
    raise AttributeError(name)

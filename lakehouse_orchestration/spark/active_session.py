"""The one use of a private part of PySpark. A test fails if that part moves."""

from typing import Any


def activate(session: Any) -> None:
    """`localCheckpoint` and Great Expectations take the thread's active session, which has no public setter."""
    from pyspark.sql.connect.session import SparkSession

    SparkSession._active_session.session = session

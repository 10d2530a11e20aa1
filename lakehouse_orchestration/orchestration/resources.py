"""The Spark resource: dagster-pyspark's lazy one, on the project's warm engine."""

from typing import Any

import dagster as dg
from dagster_pyspark import LazyPySparkResource
from pydantic import PrivateAttr

from lakehouse_orchestration.orchestration.engine_resource import PROCESS_TAG, LakehouseEngine, this_process
from lakehouse_orchestration.orchestration.run_log import failure, logging_to, reporting
from lakehouse_orchestration.spark import catalog

# Users' own assets import all of these from here.
__all__ = ["PROCESS_TAG", "LakehouseSpark", "failure", "logging_to", "reporting", "this_process"]


class LakehouseSpark(LakehouseEngine, LazyPySparkResource):
    """Its config names only the project's folder, so that no secret reaches a run's config."""

    spark_config: dict[str, Any] = {}
    _spark_session: Any = PrivateAttr(default=None)

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        super().teardown_after_execution(context)
        self._spark_session = None

    def _init_session(self) -> None:
        """For users' own assets, which can then name `silver.orders`."""
        if self._spark_session is None:
            self._spark_session = self.engine().spark
            for key, value in self.spark_config.items():
                self._spark_session.conf.set(key, value)
            catalog.register(self._spark_session, self.engine().project)

"""A lakehouse as a Dagster component. Every `dg` command imports this file, so it imports little itself."""

from dataclasses import replace
from functools import cache
from typing import Any

import dagster as dg
from pydantic import Field


class _Scaffolder(dg.Scaffolder[Any]):
    def scaffold(self, request: dg.ScaffoldRequest[Any]) -> None:
        """The lakehouse's files go beside the Python package, since Dagster would load each folder inside it."""
        from lakehouse_orchestration.config.scaffold import scaffold
        from lakehouse_orchestration.config.source import header_name

        name = request.target_path.parent.name if request.append else request.target_path.name
        if request.project_root:
            scaffold(request.project_root / "lakehouses" / name, with_dagster=False)
        dg.scaffold_component(request, {"project": f"lakehouses/{name}", "key_prefix": header_name(name)})


@cache
def _shared_spark() -> Any:
    """Dagster merges two definitions' resources only if they are one object. Each asset names its own project."""
    from lakehouse_orchestration.orchestration.resources import LakehouseSpark

    return LakehouseSpark(project_dir="")


@dg.scaffold_with(_Scaffolder)
class Lakehouse(dg.Component, dg.Model, dg.Resolvable):
    """Delta tables that follow Kafka topics or a database, with their checks, sensors and upkeep."""

    project: str = Field(description="The folder with lakehouse.yaml, relative to the Dagster project's root.")
    environment: str | None = Field(None, description="One of its environments. Defaults to LAKEHOUSE_ENV.")
    key_prefix: str | None = Field(
        None, description="A prefix for each asset key, and for the name of each job and group."
    )
    groups: dict[str, str] = Field({}, description="Other names for its groups, such as `silver: finance`.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        from lakehouse_orchestration.config.production import DagsterSettings
        from lakehouse_orchestration.orchestration.build import without_resources
        from lakehouse_orchestration.storage.outages import tolerating_outage
        from lakehouse_orchestration.storage.project import load_project

        with tolerating_outage():
            project = load_project(context.project_root / self.project, self.environment)
            own = project.settings.dagster
            names = {"key_prefix": self.key_prefix or own.key_prefix, "groups": own.groups | self.groups}
            DagsterSettings.model_validate(names)
            settings = project.settings.model_copy(update={"dagster": own.model_copy(update=names)})
            found = without_resources(replace(project, settings=settings))
        return dg.Definitions.merge(found, dg.Definitions(resources={"lakehouse_spark": _shared_spark()}))

"""The narrow adapter to Great Expectations, which is imported only by a table that has expectations."""

from __future__ import annotations

import logging
import os
import threading
import warnings
from pathlib import Path
from typing import Any

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.quality import Expectation
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.yaml_files import nearest

_ONE_AT_A_TIME = threading.RLock()


def _library() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        import great_expectations

    logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
    return great_expectations


def _context(**config: Any) -> Any:
    library = _library()
    from great_expectations.data_context.types import base

    quiet = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
        **config,
    )
    return library.get_context(project_config=quiet, mode="ephemeral")


def built(table: Table, expectation: Expectation) -> Any:
    """Raises UsageError for a name or an argument that the library does not know."""
    _library()
    from great_expectations.expectations import registry

    place, known = (
        f"tables/{table.name}.yaml: expectation {expectation.name}",
        registry.list_registered_expectation_implementations(),
    )
    by_spelling = {name.replace("_", ""): name for name in known}
    name = by_spelling.get(str(expectation.type).replace("_", "").lower())
    if name is None:
        raise UsageError(f"{place}: Great Expectations has no such type; {nearest(str(expectation.type), known)[:200]}")
    try:
        return registry.get_expectation_impl(name)(**expectation.arguments | {"meta": {"check": expectation.name}})
    except Exception as error:  # Its validators raise several kinds.
        raise UsageError(f"{place}: {' '.join(str(error).split())[:400]}") from None


def validate(rows: Any, suite: str, expectations: list[Any]) -> dict[str, Any]:
    # The library keeps its context in a global.
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        sources, is_spark = _context().data_sources, hasattr(type(rows), "sparkSession")
        source = sources.add_spark("lakehouse", persist=False) if is_spark else sources.add_pandas("lakehouse")
        asset = source.add_dataframe_asset(suite)
        batch = asset.add_batch_definition_whole_dataframe("rows").get_batch({"dataframe": rows})
        report = batch.validate(
            _library().ExpectationSuite(name=suite, expectations=expectations), result_format="BASIC"
        )
    return dict(report.to_json_dict())


def crash_of(result: dict[str, Any]) -> str | None:
    """The library reports a crash as a failure, with the cause tucked away."""
    info = result.get("exception_info") or {}
    causes = [each for each in (info, *info.values()) if isinstance(each, dict) and each.get("raised_exception")]
    return str(causes[0].get("exception_message")).strip().splitlines()[0][:400] if causes else None


def build_data_docs(reports: list[tuple[dict[str, Any], Any]], folder: Path) -> Path:
    """`reports` pair each stored result with its time."""
    library = _library()
    from great_expectations.core import RunIdentifier
    from great_expectations.core.expectation_validation_result import ExpectationSuiteValidationResultSchema
    from great_expectations.data_context.types import resource_identifiers as keys

    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "store_backend": {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder)},
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
    }
    with warnings.catch_warnings(action="ignore"):
        context = _context(data_docs_sites={"lakehouse": site})
        for report, time in reports:
            name, run = report["suite_name"], RunIdentifier(run_name="latest", run_time=time)
            result = ExpectationSuiteValidationResultSchema().load(report)
            result.meta |= {"run_id": run, "expectation_suite_name": name}
            members = [each.expectation_config.to_domain_obj().copy(update={"id": None}) for each in result.results]
            context.suites.add(library.ExpectationSuite(name=name, expectations=members))
            key = keys.ValidationResultIdentifier(keys.ExpectationSuiteIdentifier(name), run, "rows")
            context.validation_results_store.set(key, result)
        context.build_data_docs()
    return folder / "index.html"

from __future__ import annotations

import contextlib
import json
import logging
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli import building, quarantine, servers, sync, verify
from lakehouse_orchestration.cli.context import Options, engine_of, exit_for, project_of
from lakehouse_orchestration.cli.printing import print_table
from lakehouse_orchestration.config.errors import LakehouseError, UsageError

if TYPE_CHECKING:
    from lakehouse_orchestration.demo.shop import Shop
    from lakehouse_orchestration.operations.verify.report import Report
    from lakehouse_orchestration.spark.session import Engine
    from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)
_SHOWN = "SELECT * FROM gold.daily_revenue ORDER BY order_day DESC LIMIT 7"


def demo(
    context: typer.Context,
    live: Annotated[bool, typer.Option("--live", help="Keep the shop trading, with the UI up.")] = False,
) -> None:
    """Run the example shop from Kafka to gold, and check the result.

    It runs in this project if that is the shop, and else in ./lakehouse-demo. Example: lakehouse demo
    """
    context.obj = Options(_shop_folder(context.obj.project), context.obj.environment)
    project = project_of(context)
    from lakehouse_orchestration.demo import traffic
    from lakehouse_orchestration.sources.kafka_settings import client_config
    from lakehouse_orchestration.spark.connect_server import ensure_engine
    from lakehouse_orchestration.spark.servers import Server

    ensure_engine(project, wait=False)
    client, server = client_config(project), Server("shop's traffic", project.runtime / "traffic")
    broker, security = str(client.pop("bootstrap.servers")), {key: client[key] for key in client if key != "logger"}
    if project.settings.kafka and not traffic.has_traded(server.folder):
        _refuse_used_topics(project)
    with server.lock():
        was_live = server.stop()
        shop = traffic.trade(broker, server.folder, security)
        if live:
            server.start(
                [sys.executable, "-m", traffic.__name__, broker, str(server.folder)],
                {traffic.SECURITY: json.dumps(security)},
            )
    if live:
        servers.up(context)
        print(f"The shop is trading. Stop it all with: lakehouse down --project {project.root}")
        return
    if was_live:
        log.info("Stopped the live traffic, so that the result can be compared")
    exit_for(sync.sync_tables(project, None))
    exit_for(building.build_gold(project, None))
    reports, errors = verify.verified(project, ["orders"], with_checks=False)
    exit_for(errors)
    with engine_of(project) as engine:
        _show(project, engine, shop, reports)
    print(f"\nNext: `lakehouse up` opens the UI and `lakehouse down` stops the servers, in {project.root}")


def _refuse_used_topics(project: Project) -> None:
    from lakehouse_orchestration.demo.shop import TOPICS
    from lakehouse_orchestration.sources.kafka import Kafka

    if used := [topic for topic, state in Kafka(project).describe(list(TOPICS)).items() if any(state.ends.values())]:
        raise UsageError(
            f"The demo would write to {', '.join(used)}, which hold records that it did not send. "
            "Name another broker under 'kafka' in lakehouse.yaml, or take that key out."
        )


def _shop_folder(given: Path | None) -> Path:
    import lakehouse_orchestration.demo as package
    from lakehouse_orchestration.config.scaffold import scaffold
    from lakehouse_orchestration.storage.project import find_root

    with contextlib.suppress(UsageError):
        if "shop.clicks" in "".join(
            path.read_text(errors="ignore") for path in find_root(given).glob("tables/clicks.yaml")
        ):
            return find_root(given)
    folder = given if given and not (given / "lakehouse.yaml").exists() else Path("lakehouse-demo")
    if not (folder / "lakehouse.yaml").exists():
        # A wheel has the shop inside it; a checkout is the shop.
        packaged = Path(package.__file__).parent / "shop_project"
        source = packaged if packaged.exists() else packaged.parents[2]
        for name in ("tables", "dbt_project"):
            shutil.copytree(source / name, folder / name, dirs_exist_ok=True)
        shutil.copyfile(source / "lakehouse.yaml", folder / "lakehouse.yaml")
        scaffold(folder)
    return folder


def _show(project: Project, engine: Engine, shop: Shop, reports: list[Report]) -> None:
    from deltalake import DeltaTable

    from lakehouse_orchestration.demo.comparison import differences
    from lakehouse_orchestration.operations.querying import query
    from lakehouse_orchestration.spark.json_rows import json_rows
    from lakehouse_orchestration.storage.delta_log import for_delta_rs
    from lakehouse_orchestration.tables.store import TableStore

    stores, layers = ([TableStore(engine, name) for name in shop.tables], ("bronze", "silver", "history", "quarantine"))
    silvers = {store.name: DeltaTable(**for_delta_rs(store.paths["silver"])) for store in stores}
    wrong = {name: differences(shop, name, silver) for name, silver in silvers.items()}
    print("\nRows in each layer, and silver against the shop's own final state")
    counts = ([f"{store[layer].log.rows:,}" if store.has(layer) else "" for layer in layers] for store in stores)
    verdicts = (f"{len(keys):,} KEYS DIFFER, such as {keys[0]}" if keys else "equal" for keys in wrong.values())
    print_table(
        ["table", *layers, "silver is"],
        ([name, *row, verdict] for name, row, verdict in zip(wrong, counts, verdicts, strict=True)),
    )
    print(f"\n{_SHOWN}")
    with engine.explaining("gold"):
        rows = query(engine, _SHOWN)
        print_table(rows.columns, (row.values() for row in json_rows(rows)))
    print("\nlakehouse quarantine list orders")
    quarantine.print_held(engine, "orders", examples=1)
    print("\nlakehouse verify orders")
    verify.print_reports(reports)
    if any(wrong.values()) or not reports[0].passed:
        raise LakehouseError(
            f"Silver is not what the shop sent. To start afresh: `lakehouse down`, "
            f"then delete {project.storage} and {project.runtime}."
        )

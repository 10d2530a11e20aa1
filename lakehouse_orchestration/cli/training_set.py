from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli.context import Yes, confirm, engine_of, project_of
from lakehouse_orchestration.cli.printing import print_table
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.plurals import counted

if TYPE_CHECKING:
    from lakehouse_orchestration.gold.training_sets import TrainingSet
    from lakehouse_orchestration.storage.project import Project

app = typer.Typer(
    help="Join labels to features as they stood at the time.\n\nExample: lakehouse training-set list",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The rows are the table training.NAME.")]


def _show(project: Project, recipe: TrainingSet) -> None:
    from lakehouse_orchestration.governance import registering
    from lakehouse_orchestration.storage.delta_log import DeltaLog

    registering.follow(project, [f"training.{recipe.name}"])
    rows = DeltaLog(project.storage / "training" / recipe.name).rows
    print(
        f"training.{recipe.name}: {counted(rows, 'row')}, from {recipe.features} at version {recipe.features_version}"
    )


@app.command()
def build(
    context: typer.Context,
    name: Name,
    labels: Annotated[str, typer.Option(help="A CSV, JSON or Parquet file, or a table such as silver.chargebacks.")],
    features: Annotated[
        str, typer.Option(help="Online features by their name, or a table such as gold.payment_features.")
    ],
    label_time: Annotated[str, typer.Option(help="The labels' column for the moment of the prediction.")],
    key: Annotated[
        list[str] | None, typer.Option(help="For a table: a column that both have. May be repeated.")
    ] = None,
    feature_time: Annotated[
        str | None, typer.Option(help="For a table: its column for when a row became known.")
    ] = None,
    max_age: Annotated[str | None, typer.Option(help="Take no feature row older than this, such as 24h.")] = None,
) -> None:
    """Build a training set with no leak from the future, and pin the version that it read.

    Example: lakehouse training-set build fraud --labels labels.csv --features gold.payment_features --key card
    --label-time at --feature-time paid_at
    """
    from lakehouse_orchestration.config.units import seconds
    from lakehouse_orchestration.gold import training_sets

    try:
        age = seconds(max_age) if max_age else None
    except ValueError as error:
        raise UsageError(f"--max-age: {error}") from None
    with engine_of(project_of(context)) as engine:
        recipe = training_sets.build(
            engine,
            name,
            labels=labels,
            features=features,
            keys=key or [],
            label_time=label_time,
            feature_time=feature_time,
            max_age=age,
        )
        _show(engine.project, recipe)


@app.command()
def rebuild(context: typer.Context, name: Name) -> None:
    """Write the same rows again, from the pinned version.

    Example: lakehouse training-set rebuild fraud
    """
    from lakehouse_orchestration.gold import training_sets

    with engine_of(project_of(context)) as engine:
        _show(engine.project, training_sets.rebuild(engine, name))


@app.command("list")
def list_sets(context: typer.Context) -> None:
    """Show each training set, and the version that it pins.

    Example: lakehouse training-set list
    """
    from lakehouse_orchestration.gold.training_sets import training_sets

    found = training_sets(project_of(context)).values()
    print_table(
        ["name", "labels", "features", "pinned version"],
        ([each.name, each.labels, each.features, each.features_version] for each in found),
    )


@app.command()
def drop(context: typer.Context, name: Name, yes: Yes = False) -> None:
    """Delete a training set, and let VACUUM remove the version that it pinned.

    Example: lakehouse training-set drop fraud --yes
    """
    from lakehouse_orchestration.gold import training_sets
    from lakehouse_orchestration.governance import registering

    with engine_of(project_of(context)) as engine:
        training_sets.recipe_of(engine.project, name)
        confirm(f"Delete training.{name} and its copy of the labels?", yes=yes, otherwise="Nothing was deleted.")
        training_sets.drop(engine, name)
    registering.follow(engine.project)
    print(f"training.{name} is dropped.")

"""Training sets: each labelled row with the features as they stood at its time, from a pinned Delta version."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
from pydantic import BaseModel

from lakehouse_orchestration.config.errors import NeedsDecision, UsageError
from lakehouse_orchestration.config.serving import FeatureSet
from lakehouse_orchestration.config.table import COLUMN_NAME, TABLE_NAME, Table
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, stacked
from lakehouse_orchestration.core.comparison import numbers
from lakehouse_orchestration.core.features import Features
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.gold import old_versions
from lakehouse_orchestration.gold.labels import read_labels
from lakehouse_orchestration.spark import catalog, sql
from lakehouse_orchestration.spark.frames import as_frame, read_table
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.arrow_schema import arrow_type
from lakehouse_orchestration.storage.data_files import live_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table, remove_table
from lakehouse_orchestration.storage.files import remove_tree, write_atomically
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.writers.store import stamp

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

LOCK = "_training"
# Spark's cast takes a bare year, or a time of day, for a timestamp.
_ISO_TIME = r"^\d{4}-\d\d?-\d\d?([T ].*)?$"


class TrainingSet(BaseModel):
    """The recipe of `training.NAME`. Its labels are copied, so that only the features need a pin."""

    name: str
    labels: str
    labels_version: int | None = None
    features: str
    features_id: str
    features_version: int
    keys: list[str]
    label_time: str
    feature_time: str
    max_age: int | None = None
    # The online features that it is made by, as they were declared then.
    declared: FeatureSet | None = None


def declared_features(project: Project, name: str) -> tuple[Table, FeatureSet]:
    found = {own: (table, each) for table in project.tables.values() for own, each in table.features.items()}
    if name not in found:
        raise UsageError(f"No table file has features '{name}'; {nearest(name, list(found))}")
    return found[name]


def _folder(project: Project) -> Location:
    return project.state / "training"


def labels_path(project: Project, name: str) -> Location:
    return _folder(project) / name / "labels"


def training_sets(project: Project) -> dict[str, TrainingSet]:
    found = (TrainingSet.model_validate_json(file.read_bytes()) for file in _folder(project).glob("*/recipe.json"))
    return {each.name: each for each in sorted(found, key=lambda each: each.name)}


def recipe_of(project: Project, name: str) -> TrainingSet:
    known = training_sets(project)
    if name not in known:
        raise UsageError(f"No training set '{name}'; {nearest(name, list(known))}")
    return known[name]


def pinned(project: Project, recipe: TrainingSet) -> DeltaLog | None:
    """The features as they were read. A whole build gives a table a new id, so it is that version's id that counts."""
    path = catalog.all_tables(project).get(recipe.features)
    then = old_versions.open_if_kept(path, recipe.features_version) if path else None
    return then if then and then.id == recipe.features_id else None


def save(project: Project, recipe: TrainingSet) -> None:
    write_atomically(_folder(project) / recipe.name / "recipe.json", recipe.model_dump_json(indent=1))


def build(
    engine: Engine,
    name: str,
    *,
    labels: str | Path | DataFrame,
    features: str,
    keys: Sequence[str],
    label_time: str,
    feature_time: str | None,
    max_age: int | None = None,
) -> TrainingSet:
    project, declared = engine.project, None
    if "." not in features:
        table, declared = declared_features(project, features)
        if max_age or list(keys or declared.key) != declared.key or feature_time not in (None, declared.time):
            raise UsageError(
                f"{features} declares its own key, time and windows. Leave out --key, --feature-time and --max-age."
            )
        features, keys, feature_time = f"silver.{table.name}{'_history' * table.history}", declared.key, declared.time
    if feature_time is None:
        raise UsageError(
            f"Give --feature-time: the column of {features} that holds the time at which each row became known."
        )
    if not TABLE_NAME.fullmatch(name) or not keys:
        raise UsageError(
            "A training set needs a --key, and a name that starts with a letter and has only a-z, digits and _."
        )
    with audited(engine, "build", f"training.{name}"), engine.explaining(f"training.{name}"), exclusive(engine, LOCK):
        if name in training_sets(project):
            raise UsageError(f"training.{name} exists. Give another name, or `lakehouse training-set drop {name}`.")
        stored = DeltaLog(catalog.path_of(project, features))
        for column in (*keys, feature_time, *(declared.columns if declared else ())):
            if column not in stored.columns:
                raise UsageError(f"{features} has no column '{column}'; {nearest(column, list(stored.columns))}")
        if stored.columns[feature_time].name != "timestamp":
            raise UsageError(
                f"{features}.{feature_time} is not a timestamp. For --feature-time, name the column that holds the "
                "time at which each row became known."
            )
        recipe = TrainingSet(
            name=name,
            labels=Path(labels).name if isinstance(labels, str | Path) else "a DataFrame",
            features=features,
            features_id=stored.id,
            features_version=stored.version,
            keys=list(keys),
            label_time=label_time,
            feature_time=feature_time,
            max_age=max_age,
            declared=declared,
        )
        rows = _checked(_labelled(engine, labels, recipe), recipe, stored)
        _replace(engine, rows, labels_path(project, name))
        # The pin comes first, so that VACUUM cannot take the version during the write.
        save(project, recipe)
        try:
            write(engine, recipe)
        except Exception:
            remove_tree(_folder(project) / name)
            raise
    return recipe


def _labelled(engine: Engine, labels: str | Path | DataFrame, recipe: TrainingSet) -> DataFrame:
    if not isinstance(labels, str | Path):
        return labels
    if not Path(labels).is_file() and re.fullmatch(rf"({'|'.join(catalog.SCHEMAS)})\.\w+", str(labels)):
        stored = DeltaLog(catalog.path_of(engine.project, str(labels)))
        recipe.labels_version = stored.version
        return read_table(engine.spark, stored.path, stored.version).drop(
            *(n for n in stored.columns if n.startswith("_"))
        )
    return engine.spark.createDataFrame(read_labels(Path(labels), [*recipe.keys, recipe.label_time]))


def _checked(rows: DataFrame, recipe: TrainingSet, features: DeltaLog) -> DataFrame:
    """With the keys and the time in their right types. A label that cannot be placed is refused, not left out."""
    kinds = {key: str(features.columns[key]) for key in recipe.keys} | {recipe.label_time: "timestamp"}
    given, typed, wrong = dict(rows.dtypes), {}, []
    for name, kind in kinds.items():
        if name not in given:
            raise UsageError(f"The labels have no column '{name}'; {nearest(name, list(given))}")
        typed[name] = f"try_cast({sql.name(name)} AS {kind})"
        if name == recipe.label_time:
            typed[name] = f"if(string({sql.name(name)}) RLIKE {sql.literal(_ISO_TIME)}, {typed[name]}, NULL)"
        needed = "an ISO 8601 time" if name == recipe.label_time else f"a {kind}"
        problem = f"concat({sql.literal(f'{name} is ')}, coalesce(string({sql.name(name)}), 'empty'), ', not {needed}')"
        wrong.append(f"WHEN {typed[name]} IS NULL THEN {problem}")
    problems = rows.selectExpr(f"CASE {' '.join(wrong)} END AS problem").where("problem IS NOT NULL").limit(1).collect()
    if problems or rows.isEmpty():
        raise UsageError(f"In the labels, {problems[0][0][:300]}." if problems else "The labels have no row.")
    names = {name: name if COLUMN_NAME.fullmatch(name) else re.sub(r"\W+", "_", name).strip("_") for name in given}
    return rows.selectExpr(*(f"{typed.get(name, sql.name(name))} AS {sql.name(own)}" for name, own in names.items()))


def write(engine: Engine, recipe: TrainingSet) -> None:
    """Call it with the lock held. The same recipe always gives the same rows."""
    project = engine.project
    stored = pinned(project, recipe)
    if stored is None:
        raise NeedsDecision(
            f"{recipe.features} was dropped and created again, so version {recipe.features_version} is gone. "
            f"training.{recipe.name} keeps its rows. To use the current features, build a new training set."
        )
    labels = read_table(engine.spark, labels_path(project, recipe.name))
    if recipe.declared:
        rows = as_frame(
            engine.spark, _with_features(labels.toArrow(), recipe, Features(recipe.declared, stored.columns), stored)
        )
    else:
        rows = _as_of(labels, old_versions.rows_of(engine, stored, recipe.name), recipe, stored)
    _replace(engine, rows, project.storage / "training" / recipe.name)


def _with_features(labels: pa.Table, recipe: TrainingSet, features: Features, stored: DeltaLog) -> pa.Table:
    """By the code that answers lookups. It has the labels, and all rows of their keys, in memory."""
    validity = [name for name in ("_valid_from", "_valid_to") if name in stored.columns]
    names = list(dict.fromkeys([*recipe.keys, *features.declared.columns, "_position", *validity]))
    keys = shaped({name: stored.columns[name] for name in recipe.keys}, columns_of(labels, recipe.keys), len(labels))
    parts = map(Keys(keys).pick, live_rows(stored, stored.files, names))
    rows = stacked(parts, {name: stored.columns[name] for name in names})
    found = features.as_of(rows, keys, numbers(labels[recipe.label_time]).tolist())
    taken = {name.lower() for name in labels.column_names}
    for name, kind in features.types.items():
        values = pa.array([each and each[name] for each in found], arrow_type(kind))
        labels = labels.append_column(f"feature_{name}" if name.lower() in taken else name, values)
    return labels


def _replace(engine: Engine, rows: DataFrame, path: Location) -> None:
    rows.write.format("delta").mode("overwrite").option("overwriteSchema", "true").save(str(path))
    stamp(engine, path)


def _as_of(labels: DataFrame, features: DataFrame, recipe: TrainingSet, stored: DeltaLog) -> DataFrame:
    """Labels and features in one order of time, where each label takes the last feature row that is not after it."""
    keys, label_time, feature_time = sql.names(recipe.keys), sql.name(recipe.label_time), sql.name(recipe.feature_time)
    taken = {name.lower() for name in labels.columns}
    hidden = {name for name in stored.columns if name[0] == "_"} - {recipe.feature_time}
    values = {name: kind for name, kind in stored.columns.items() if name not in (*recipe.keys, *hidden)}
    # A history table's row ends when its key is deleted.
    ends = "_valid_to" if "_valid_to" in stored.columns else "timestamp(NULL)"
    # Of two rows with one time, the same must win in every rebuild.
    digest = f"xxhash64({', '.join(_hashable(name, kind) for name, kind in values.items())})"
    tie = f"struct(coalesce({ends}, TIMESTAMP '9999-12-31'), {digest})"
    known = features.where(f"{feature_time} IS NOT NULL").selectExpr(
        *map(sql.name, recipe.keys),
        f"{feature_time} AS _at",
        f"struct({sql.names(values)}, {ends} AS _ends) AS _row",
        f"{tie} AS _tie",
    )
    both = labels.selectExpr("*", f"{label_time} AS _at").unionByName(known, allowMissingColumns=True)
    last = f"last(_row, true) OVER (PARTITION BY {keys} ORDER BY _at, _tie NULLS LAST ROWS UNBOUNDED PRECEDING)"
    is_fresh = f"_last.{feature_time} >= _at - INTERVAL {recipe.max_age} SECONDS" if recipe.max_age else "true"
    is_fresh += " AND coalesce(_at < _last._ends, true)"
    named = {name: f"feature_{name}" if name.lower() in taken else name for name in values}
    return (
        both.selectExpr("*", f"{last} AS _last")
        .where("_tie IS NULL")
        .selectExpr(
            *map(sql.name, labels.columns),
            *(f"if({is_fresh}, _last.{sql.name(name)}, NULL) AS {sql.name(own)}" for name, own in named.items()),
        )
    )


def rebuild(engine: Engine, name: str) -> TrainingSet:
    with audited(engine, "build", f"training.{name}"), engine.explaining(f"training.{name}"), exclusive(engine, LOCK):
        recipe = recipe_of(engine.project, name)
        write(engine, recipe)
    return recipe


def drop(engine: Engine, name: str) -> None:
    """With its pin."""
    with audited(engine, "drop", f"training.{name}"), exclusive(engine, LOCK):
        rows = engine.project.storage / "training" / recipe_of(engine.project, name).name
        if is_table(rows):
            catalog.forget(engine, rows)
            remove_table(rows)
        for schema in ("training", "labels"):
            remove_tree(engine.project.backup_of(f"{schema}.{name}"))
        old_versions.remove_clone(engine.project, name)
        remove_tree(_folder(engine.project) / name)


def _hashable(name: str, kind: DataType) -> str:
    """Spark does not hash maps."""
    exact = "map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS', 'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
    return f"to_json({sql.name(name)}, {exact})" if kind.contains("map") else sql.name(name)

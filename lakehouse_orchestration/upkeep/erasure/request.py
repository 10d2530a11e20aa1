"""Who is to be erased, which tables that bears on, and how far an erasure has come."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from pydantic import BaseModel

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.subjects import is_link, parents_first
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.gold.models import Gold, Model
from lakehouse_orchestration.gold.training_sets import training_sets
from lakehouse_orchestration.ingest.erased_subjects import ANY_KIND
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.upkeep import targets
from lakehouse_orchestration.upkeep.converting import SUBJECT
from lakehouse_orchestration.upkeep.readers import readers_of
from lakehouse_orchestration.upkeep.targets import Target


class Pending(BaseModel):
    """An erasure that has not finished. It holds no value, only the tables in which the person was found."""

    records: dict[str, int] = {}

    @staticmethod
    def file(project: Project) -> Location:
        return project.state / "erased" / "pending.json"

    @classmethod
    def load(cls, project: Project) -> Pending | None:
        with contextlib.suppress(FileNotFoundError):
            return cls.model_validate_json(cls.file(project).read_bytes())
        return None

    def save(self, project: Project) -> None:
        write_atomically(self.file(project), self.model_dump_json())


def subject_columns(project: Project) -> dict[str, dict[str, str]]:
    """The columns by kind, for each declared table by its name and each converted one by its SQL name."""
    found = {
        name: project.tables[name].subject for name in parents_first(project.tables) if project.tables[name].subject
    }
    for name, path in catalog.tables_of(project, catalog.CONVERTED).items():
        if subject := DeltaLog(path).properties.get(SUBJECT):
            kind, _, column = subject.rpartition("=")
            found[f"{catalog.CONVERTED}.{name}"] = {kind: column}
    return found


def parsed(project: Project, given: Sequence[str]) -> list[tuple[str, str]]:
    """Each `[KIND=]VALUE` as its kind and value."""
    declared = {kind for subject in subject_columns(project).values() for kind in subject if not is_link(kind)}
    kinds, subjects = sorted(declared - {ANY_KIND}), []
    if not declared:
        raise UsageError("No table declares which person its rows belong to. Add 'subject: COLUMN' to the table files.")
    for text in given:
        named = re.fullmatch(r"([A-Za-z_]\w*)=([^=].*)", text, re.DOTALL) if kinds else None
        if named and named[1] not in kinds:
            raise UsageError(f"No table has subjects of the kind '{named[1]}'; {nearest(named[1], kinds)}")
        if not named and len(kinds) > 1:
            raise UsageError(f"Say which kind of subject that is, as in {kinds[0]}=VALUE. Kinds: {', '.join(kinds)}.")
        kind, value = named.groups() if named else (next(iter(kinds), ANY_KIND), text)
        if not value.strip():
            raise UsageError("--subject is empty. Give the person's value in the tables' subject column.")
        subjects.append((kind, _as_stored(project, kind, value)))
    return subjects


def _as_stored(project: Project, kind: str, value: str) -> str:
    """An integer column spells 007 as 7. In a string column those are two people."""
    columns = [
        table.columns[column]
        for table in project.tables.values()
        for own, column in table.subject.items()
        if not is_link(own) and (own == kind or ANY_KIND in (own, kind))
    ]
    if not columns or any(column.type == "string" for column in columns):
        return value
    if not re.fullmatch(r"\s*[+-]?\d{1,30}\s*", value, re.ASCII):
        raise UsageError("--subject should be an integer, as the tables' subject columns are.")
    return str(int(value))


def models_on(project: Project, names: set[str]) -> list[Model]:
    if not project.has_models:
        return []
    gold = Gold(project)
    return [model for model in gold.models if names & {*model.rests_on, *gold.sources_of(model)}]


def affected(project: Project, names: set[str]) -> list[Target]:
    """The stored tables that hold what these tables held."""
    found = {f"gold.{model.table_name}" for model in models_on(project, names)} | names
    for table in (project.tables[name] for name in names & project.tables.keys()):
        found |= {each.name for each in targets.layers_of(project, table)} | {f"gold.{name}" for name in table.windows}
    for recipe in training_sets(project).values():
        if recipe.features in found or recipe.labels in found:
            found |= {f"training.{recipe.name}", f"labels.{recipe.name}"}
    return [target for target in targets.all_targets(project) if target.name in found]


def losses(project: Project, kinds: set[str]) -> list[str]:
    """What may be lost, table by table."""
    names = {
        name
        for name, subject in subject_columns(project).items()
        if not kinds or kinds & subject.keys() or ANY_KIND in (*kinds, *subject) or any(map(is_link, subject))
    }
    lines = []
    for target in (each for each in affected(project, names) if each.schema not in ("journal", "labels")):
        log = DeltaLog(target.path)
        readers = sorted({reader.who for reader in readers_of(project, log)})
        affects = f"; that affects {', '.join(readers)}" if readers else ""
        lines.append(f"{target.name}: all up to version {log.version}{affects}")
    return lines

"""Finds a project and loads its files."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.production import checked_place
from lakehouse_orchestration.config.settings import Settings
from lakehouse_orchestration.config.subjects import with_linked_subjects
from lakehouse_orchestration.config.suites import flatten
from lakehouse_orchestration.config.table import TABLE_NAME, Table
from lakehouse_orchestration.config.yaml_files import Misdeclared, YamlFile, nearest, overlay
from lakehouse_orchestration.storage.mirrored import MirroredTable, MirrorState
from lakehouse_orchestration.storage.object_path import Location, ObjectPath
from lakehouse_orchestration.storage.outages import remembered

SETTINGS_FILE = "lakehouse.yaml"


@dataclass(frozen=True)
class Project:
    root: Path
    environment: str | None
    settings: Settings
    tables: Mapping[str, Table]
    # Those of the tables that a mirror has found.
    mirrored: Mapping[str, MirroredTable] = field(default_factory=dict)
    # By table, the files that declare it, as they were before they were read.
    stamps: Mapping[str, list[int]] = field(default_factory=dict, compare=False)

    @property
    def storage(self) -> Location:
        return self.place(self.settings.storage)

    @property
    def state(self) -> Location:
        """What the tables need besides their own files."""
        return self.storage / "_lakehouse"

    @property
    def catalog_prefix(self) -> str:
        """What keeps environments apart in one metastore."""
        given = self.settings.catalog.prefix if self.settings.catalog else None
        own = "" if self.environment in (None, "production") else f"{self.environment}_".lower().replace("-", "_")
        return own if given is None else given

    @property
    def runtime(self) -> Path:
        """What this machine keeps for the project: servers, logs and Dagster's history. No table's state."""
        return runtime_folder(self.root, self.environment)

    @property
    def log_backup(self) -> Location:
        if given := self.settings.upkeep.log_backup:
            return self.place(given)
        # A whole bucket has nothing beside it.
        return self.storage.with_name(f"{self.storage.name}-logs") if self.storage.name else self.storage / "_logs"

    def backup_of(self, sql_name: str) -> Location:
        return self.log_backup / sql_name.replace(".", "/")

    @property
    def dbt_folder(self) -> Path | None:
        folder = self.root / "dbt_project"
        return folder if (folder / "dbt_project.yml").exists() else None

    @property
    def has_models(self) -> bool:
        return self.dbt_folder is not None and any(self.dbt_folder.rglob("*.sql"))

    def path(self, declared: str) -> Path:
        return (self.root / Path(declared).expanduser()).resolve()

    def place(self, declared: str) -> Location:
        """A folder, or a prefix in an object store."""
        try:
            is_remote = "://" in checked_place(declared)
        except ValueError as error:
            raise UsageError(f"{declared}: {error}") from None
        return ObjectPath.of(declared, self.settings.s3) if is_remote else self.path(declared)

    def table(self, name: str) -> Table:
        if name not in self.tables:
            raise UsageError(f"No table '{name}' in {self.root / 'tables'}; {nearest(name, list(self.tables))}")
        return self.tables[name]

    def select(self, names: Sequence[str] | None) -> list[Table]:
        """The named tables, or all of them."""
        return [self.table(name) for name in dict.fromkeys(names or self.tables)]

    def redact(self, text: str) -> str:
        for secret in self.settings.secrets():
            text = text.replace(secret, "***")
        return text


def runtime_folder(root: Path, environment: str | None) -> Path:
    return root / ".lakehouse" / (environment or "default")


def find_root(folder: Path | str | None = None) -> Path:
    given = folder or os.environ.get("LAKEHOUSE_PROJECT")
    candidates = [Path(given).expanduser().resolve()] if given else [Path.cwd(), *Path.cwd().parents]
    for candidate in candidates:
        if (candidate / SETTINGS_FILE).is_file():
            return candidate
    raise UsageError(
        f"No {SETTINGS_FILE} in {candidates[0]}{'' if given else ' or above it'}. "
        "Name the project with --project DIR, or start one with `lakehouse init DIR`."
    )


def load_project(
    folder: Path | str | None = None, environment: str | None = None, *, with_tables: bool = True
) -> Project:
    """Load and validate a project. The error lists the mistakes of all its table files."""
    root = find_root(folder)
    environment = environment or os.environ.get("LAKEHOUSE_ENV") or None
    stamps = {path.stem: _stamp(root, path.stem) for path in (root / "_", *table_files(root))}
    settings = _load_settings(file := YamlFile(root / SETTINGS_FILE), environment)
    mirrored = _load_mirrored(Project(root, environment, settings, {})) if with_tables else {}
    tables = _load_tables(file, settings, mirrored) if with_tables else {}
    has_topics = settings.mirrors or any(table.source.topic for table in tables.values())
    if "://" in settings.storage and not settings.kafka and has_topics:
        raise UsageError(
            f"{root / SETTINGS_FILE}: storage in an object store needs 'kafka'. The embedded broker is on one machine, "
            "and its offsets would mean nothing on another."
        )
    return Project(root, environment, settings, tables, mirrored, {n: stamps.get(n, stamps["_"]) for n in tables})


def _stamp(root: Path, table: str) -> list[int]:
    paths = (root / SETTINGS_FILE, root / "tables" / f"{table}.yaml", root / "tables" / f"{table}.yml")
    with contextlib.suppress(FileNotFoundError):
        return [path.stat().st_mtime_ns for path in paths if path.exists()]
    return []


def with_table_reloaded(project: Project, table: str) -> Project:
    """The same project, unless that table's files have changed. While a file is wrong, no run can have applied it."""
    with contextlib.suppress(UsageError):
        if table in project.stamps and project.stamps[table] != _stamp(project.root, table):
            now = load_project(project.root, project.environment)
            if now.settings.storage == project.settings.storage:
                return replace(
                    project, tables={**project.tables, **now.tables}, mirrored=now.mirrored, stamps=now.stamps
                )
    return project


def _load_settings(file: YamlFile, environment: str | None) -> Settings:
    base = dict(file.document)
    environments = base.pop("environments", None) or {}
    if not isinstance(environments, Mapping):
        raise file.error(["environments"], "should map each name to its settings")
    for name, overrides in environments.items():
        if not re.fullmatch(r"[\w-]+", str(name)) or not isinstance(overrides or {}, Mapping):
            raise file.error(["environments", name], "should be a plain name with settings below it")
    if environment is None:
        return file.validate(Settings, base)
    if environment not in environments:
        choices = nearest(environment, [str(name) for name in environments])
        raise file.error(["environments"], f"no environment '{environment}'; {choices}")
    return file.validate(Settings, overlay(base, environments[environment] or {}), under=("environments", environment))


def _load_mirrored(project: Project) -> dict[str, MirroredTable]:
    return {
        name: table
        for mirror_name, mirror in project.settings.mirrors.items()
        for name, table in MirrorState.parsed(
            remembered(project.state / "mirrors" / f"{mirror_name}.json", project.runtime)
        ).tables.items()
        if any(map(mirror.follows, table.topics))
    }


def table_files(root: Path) -> list[Path]:
    return [path for path in sorted((root / "tables").glob("[!.~]*")) if path.suffix.lower() in (".yaml", ".yml")]


def _names_no_source(file: YamlFile) -> bool:
    source = file.document.get("source") or {}
    return isinstance(source, Mapping) and source.keys().isdisjoint(("topic", "files"))


def _load_tables(
    settings_file: YamlFile, settings: Settings, mirrored: Mapping[str, MirroredTable]
) -> dict[str, Table]:
    root, tables, files = settings_file.path.parent, dict[str, Table](), dict[str, YamlFile]()
    problems: list[str] = []
    for path in table_files(root):
        try:
            if path.stem in files:
                raise UsageError(f"{path}: {files[path.stem].path.name} declares this table too; keep one")
            file = files[path.stem] = YamlFile(path)
            if not TABLE_NAME.fullmatch(path.stem):
                raise UsageError(
                    f"{path}: the file's name becomes the table's name, so start it with a letter and use only "
                    "a-z, digits and _"
                )
            if file.document.get("name", path.stem) != path.stem:
                raise file.error(["name"], "the file's name is the table's name; remove this key")
            # Such a file waits for a mirror to find its table.
            if path.stem in mirrored or not (settings.mirrors and _names_no_source(file)):
                tables[path.stem] = _load_table(path.stem, file, settings, mirrored.get(path.stem), root)
        except UsageError as error:
            problems.append(str(error))
    for name in (name for name in mirrored if name not in files):
        try:
            tables[name] = _load_table(name, settings_file, settings, mirrored[name], root)
        except UsageError as error:
            problems.append(f"{error} (in the table {name} of the mirror {mirrored[name].mirror})")
    if not problems:
        problems = [
            str(files.get(name, settings_file).error(problem.location, str(problem)))
            for name, table in tables.items()
            for problem in _problems_between(table, tables)
        ]
    if problems:
        raise UsageError("\n".join(problems))
    return with_linked_subjects(dict(sorted(tables.items())) if mirrored else tables)


def _load_table(name: str, file: YamlFile, settings: Settings, found: MirroredTable | None, root: Path) -> Table:
    if found is None:
        table = file.validate(Table, name=name)
    else:
        has_file, complete = file.path != root / SETTINGS_FILE, partial(found.declared, settings.mirrors[found.mirror])
        under = () if has_file else ("mirrors", found.mirror, "tables")
        table = file.validate(Table, file.document if has_file else {}, under, complete, name=name)
    if table.source.uses_registry and settings.schema_registry is None:
        raise file.error(["source", "encoding"], f"{table.source.encoding} needs 'schema_registry' in {SETTINGS_FILE}")
    try:
        return table.model_copy(update={"expectations": flatten(table.expectations, root)})
    except Misdeclared as problem:
        raise file.error(problem.location, str(problem)) from None


def _problems_between(table: Table, tables: Mapping[str, Table]) -> list[Misdeclared]:
    problems = []
    if table.history and f"{table.name}_history" in tables:
        problems.append(Misdeclared(f"silver.{table.name}_history is another table's name", "history"))
    for other in (other for other in tables.values() if other.name < table.name):
        for key in ("windows", "features"):
            for name in getattr(table, key).keys() & getattr(other, key).keys():
                problems.append(Misdeclared(f"tables/{other.name}.yaml has {key} of this name too", key, name))
        if table.publish and other.publish and table.publish.topic == other.publish.topic:
            problems.append(Misdeclared(f"tables/{other.name}.yaml publishes to this topic too", "publish", "topic"))
    for column, (parent, parent_column) in table.references.items():
        if parent not in tables:
            problem = f"no table '{parent}'; {nearest(parent, list(tables))}"
        elif parent_column not in tables[parent].columns:
            problem = f"no column '{parent_column}'; {nearest(parent_column, list(tables[parent].columns))}"
        else:
            continue
        problems.append(Misdeclared(problem, "columns", column, "references"))
    return problems

"""A copy of the user's dbt project that dbt can run: with sources, defaults and a profile added.

The user's own folder is never written to. A copy is named by its content, so it is parsed only once.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from filelock import FileLock

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.yaml_files import YamlFile
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.storage.delta_log import STAMP
from lakehouse_orchestration.storage.project import Project

QUIET = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DBT_USE_COLORS": "false"}
_NOT_SOURCE = ("target", "logs", "profiles.yml", ".*")
_KEEP_SECONDS = 86400
MACROS = Path(__file__).parent / "macros"


def dbt_executable() -> str:
    beside = Path(sys.executable).with_name("dbt")
    return str(beside) if beside.exists() else "dbt"


def _source_files(folder: Path) -> list[Path]:
    tops = [top for top in sorted(folder.iterdir()) if not any(map(top.match, _NOT_SOURCE))]
    return [path for top in tops for path in (sorted(top.rglob("*")) if top.is_dir() else [top]) if path.is_file()]


def _sources(project: Project) -> dict[str, list[dict[str, Any]]]:
    def described(name: str, table: Any) -> dict[str, Any]:
        # dbt renders descriptions as Jinja.
        return {"name": name, "description": re.sub(r"\{(?=[{%#])", "{ ", table.description or "")}

    tables = project.tables.items()
    silver = [described(name, table) for name, table in tables]
    silver += [described(f"{name}_history", table) for name, table in tables if table.history]
    others = {
        "converted": catalog.converted_folders(project),
        "gold": [w for _, table in tables for w in table.windows],
    }
    return {
        **{schema: [{"name": name} for name in names] for schema, names in others.items() if names},
        "silver": silver,
        **{layer: [{"name": name} for name, _ in tables] for layer in ("bronze", "quarantine")},
    }


def staged(project: Project) -> Path:
    """The parsed copy. Its manifest is target/manifest.json."""
    folder = project.dbt_folder
    assert folder is not None
    digest = hashlib.sha256(
        json.dumps([_sources(project), str(project.storage), bool(project.settings.catalog)]).encode()
    )
    for path in [*_source_files(folder), Path(__file__), *sorted(MACROS.iterdir())]:
        digest.update(f"{path}\0".encode() + path.read_bytes())
    copy = project.runtime / "dbt" / digest.hexdigest()[:12]
    if not (copy / "parsed").exists():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy.parent / "staging.lock"):
            if not (copy / "parsed").exists():
                _stage(project, folder, copy)
    os.utime(copy)
    return copy


def _stage(project: Project, folder: Path, copy: Path) -> None:
    for old in copy.parent.iterdir():
        if old == copy or (old.is_dir() and time.time() - old.stat().st_mtime > _KEEP_SECONDS):
            shutil.rmtree(old)
    for path in _source_files(folder):
        (copy / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy / path.relative_to(folder))
    config = json.loads(json.dumps(YamlFile(folder / "dbt_project.yml").document, default=str))
    stored_as: dict[str, Any] = {
        "+file_format": "delta",
        "+location_root": str(project.storage / "gold").replace("'", "\\'"),
    }
    # It takes a commit for each described column, so only where other readers will see the comments.
    stored_as |= {"+persist_docs": {"relation": True, "columns": True}} if project.settings.catalog else {}
    for kind in ("models", "seeds", "snapshots"):
        if (copy / kind).exists() or kind in config:
            config[kind] = (
                stored_as
                | ({"+materialized": "table", "+tblproperties": STAMP} if kind == "models" else {})
                | (config.get(kind) or {})
            )
    config["model-paths"] = [*config.get("model-paths", ["models"]), "lakehouse_sources"]
    config["macro-paths"] = [*config.get("macro-paths", ["macros"]), "lakehouse_macros"]
    # dbt refuses two macros of one name.
    has_own = any(re.search(rb"macro\s+source\s*\(", path.read_bytes()) for path in copy.rglob("*.sql"))
    shutil.copytree(MACROS, copy / "lakehouse_macros", ignore=lambda *_: ["source.sql"] * has_own)
    config["profile"] = "lakehouse"
    # dbt-spark turns ANSI mode off, which would let gold turn into NULL what silver refuses.
    session = {"spark.sql.ansi.enabled": "true", "spark.sql.session.timeZone": "UTC"}
    output = {
        "type": "spark",
        "method": "session",
        "host": "NA",
        "schema": "gold",
        "threads": 2,
        "server_side_parameters": session,
    }
    own = _own_sources(copy)
    sources = [
        {"name": layer, "schema": layer, "tables": [table for table in tables if (layer, table["name"]) not in own]}
        for layer, tables in _sources(project).items()
    ]
    generated = {
        "dbt_project.yml": config,
        "profiles.yml": {"lakehouse": {"target": "lakehouse", "outputs": {"lakehouse": output}}},
        "lakehouse_sources/sources.yml": {"version": 2, "sources": sources},
    }
    (copy / "lakehouse_sources").mkdir()
    for name, content in generated.items():
        (copy / name).write_text(json.dumps(content, ensure_ascii=False, indent=1), encoding="utf-8")
    command = [
        dbt_executable(),
        "parse",
        "--quiet",
        "--project-dir",
        ".",
        "--profiles-dir",
        ".",
        "--target-path",
        "target",
    ]
    parsed = subprocess.run(command, cwd=copy, env=os.environ | QUIET, capture_output=True, text=True, check=False)
    if parsed.returncode:
        cause = re.sub(r"(?m)^\d\d:\d\d:\d\d +(Encountered an error:\n)?", "", parsed.stdout + parsed.stderr)
        raise UsageError(f"{folder} does not parse:\n{cause.partition('Traceback')[0].strip()[:2000]}")
    (copy / "parsed").touch()


def _own_sources(copy: Path) -> set[tuple[str, str]]:
    """Sources that the user declares, to give them tests, are not declared again."""
    found = set()
    for path in copy.rglob("*.y*ml"):
        if re.search(rb"(?m)^sources:", path.read_bytes()):
            for source in YamlFile(path).document["sources"] or ():
                found |= {(source.get("name"), table.get("name")) for table in source.get("tables") or ()}
    return found

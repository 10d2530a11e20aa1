"""Adds a mirror to lakehouse.yaml and takes it out again. The file's comments stay."""

from __future__ import annotations

import io
import os
import re
import secrets
from typing import Any
from urllib.parse import unquote

from pydantic import ValidationError
from ruamel.yaml import YAML

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.mirror import Mirror, database_address
from lakehouse_orchestration.config.settings import Settings
from lakehouse_orchestration.config.yaml_files import YamlFile
from lakehouse_orchestration.sources.debezium_connector import password_variable
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.project import SETTINGS_FILE, Project


def name_for(url: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", unquote(database_address(url).path).lower()).strip("_")
    return (name if name[:1].isalpha() else f"db_{name}")[:30]


def new_entry(name: str, url: str) -> dict[str, Any]:
    """With the URL as it was given. The connector's name is unique, since two projects cannot share a slot."""
    address = database_address(url)
    own = (
        "*"
        if address.scheme.startswith("postgres")
        else re.sub(r"[^\w.-]", "_", unquote(address.path[1:]), flags=re.A) + ".*"
    )
    return {
        "topics": f"{name}.{own}",
        "database": url,
        "connector": {"name": f"lakehouse_{name}_{secrets.token_hex(3)}"},
    }


def checked(project: Project, name: str, entry: dict[str, Any]) -> Mirror:
    """Raises UsageError if lakehouse.yaml would be wrong with it."""
    services = {"kafka": project.settings.kafka, "connect": project.settings.connect}
    try:
        return Settings.model_validate(services | {"mirrors": {name: entry}}).mirrors[name]
    except ValidationError as error:
        cause = error.errors(include_input=False)[0]["msg"].removeprefix("Value error, ")
        raise UsageError(f"The mirror {name} cannot be added: {cause}.") from None


def without_password(name: str, entry: dict[str, Any], url_variable: str | None = None) -> dict[str, Any]:
    """The entry as it is written: it names the variable that holds the URL, or else one for the password."""
    address = database_address(entry["database"])
    password = {"password": f"${{{password_variable(name)}:-}}"}
    holders = (key for key, value in os.environ.items() if value == entry["database"] and key != "_")
    if variable := url_variable or next(holders, None):
        return entry | {"database": f"${{{variable}}}"} | ({} if address.password else password)
    bare = address._replace(netloc=f"{address.username}@{address.netloc.rpartition('@')[2]}").geturl()
    return (
        entry
        | {
            "database": bare,
        }
        | password
    )


def write_entry(project: Project, name: str, entry: dict[str, Any] | None) -> None:
    """None removes it. With an environment, it is under that."""
    path, yaml = project.root / SETTINGS_FILE, YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = YamlFile(path).text
    loaded = yaml.load(text)
    document = section = {} if loaded is None else loaded
    for key in (*(("environments", project.environment) if project.environment else ()), "mirrors"):
        parent, section[key] = section, section.get(key) or {}
        section = section[key]
    if entry is not None:
        section[name] = entry
    elif section.pop(name, None) is None:
        raise UsageError(f"The mirror {name} is not under the environment {project.environment}. Leave out --env.")
    if not section:
        del parent["mirrors"]
    written = io.StringIO()
    yaml.dump(document, written)
    # A file with only comments loads as nothing.
    comments = f"{text.rstrip()}\n".lstrip() if loaded is None else ""
    write_atomically(path, comments + written.getvalue() if document else "", private=not path.stat().st_mode & 0o044)

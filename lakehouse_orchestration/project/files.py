"""What is done to files, in a folder and in an object store alike."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from lakehouse_orchestration.project.bucket import LostRace
from lakehouse_orchestration.project.object_path import Location, ObjectPath


def write_atomically(path: Location, text: str | bytes, *, private: bool = False) -> None:
    """A kill never leaves it half written."""
    content = text.encode() if isinstance(text, str) else text
    if isinstance(path, ObjectPath):
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600 if private else 0o666), "wb") as file:
        file.write(content)
    draft.replace(path)


def write_new(path: Location, text: str) -> bool:
    """Of several writers, only the first gets True."""
    with contextlib.suppress(FileExistsError, LostRace):
        if isinstance(path, ObjectPath):
            with path.bucket.asking() as store:
                store.put(path.key, text.encode(), mode="create")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x") as file:
                file.write(text)
        return True
    return False


def copy_file(source: Location, destination: Location) -> None:
    """In a folder it keeps its time, which is a commit's for time travel."""
    write_atomically(destination, source.read_bytes())
    if isinstance(destination, Path):
        os.utime(destination, ns=(source.stat().st_mtime_ns,) * 2)


def remove_tree(folder: Location) -> None:
    if isinstance(folder, ObjectPath):
        folder.remove_tree()
        return
    # Another process may be removing some of it too.
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder)


def remove_empty_partitions(table: Location) -> None:
    if isinstance(table, ObjectPath):
        table.remove_empty_folders()
        return
    for folder in sorted((each for each in table.rglob("*=*") if each.is_dir()), reverse=True):
        if not any(folder.iterdir()):
            folder.rmdir()


def entries(folder: Location, pattern: str = "*") -> list[Location]:
    """By name. Empty where there is no such folder."""
    found: list[Location] = list(folder.glob(pattern))
    return sorted(found, key=str)


def files_under(folder: Location) -> Iterator[Location]:
    if isinstance(folder, ObjectPath):
        return folder.files()
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names))


def name_in(folder: Location, path: Location) -> str:
    return str(path).removeprefix(f"{folder}/")


def is_inside(path: Location, folder: Location) -> bool:
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def as_pattern(path: Location) -> str:
    """Spark's file readers take a path for a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", str(path))

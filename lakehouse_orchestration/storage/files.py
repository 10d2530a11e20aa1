"""What is done to files, in a folder and in an object store alike.

Each change is on the disk when its function returns, so a loss of power keeps the changes in the order they were made.
"""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from lakehouse_orchestration.storage.bucket import LostRace
from lakehouse_orchestration.storage.object_path import Location, ObjectPath, fences, remove_objects


def write_atomically(path: Location, text: str | bytes, *, private: bool = False) -> None:
    """Neither a kill nor a loss of power leaves it half written."""
    content = text.encode() if isinstance(text, str) else text
    if isinstance(path, ObjectPath):
        path.write_bytes(content)
        return
    with _draft_of(path, content, 0o600 if private else 0o666) as draft:
        draft.replace(path)


def write_new(path: Location, content: bytes) -> bool:
    """Of several writers, only the first gets True. No reader sees it half written."""
    try:
        if isinstance(path, ObjectPath):
            fences.check()
            with path.bucket.asking() as store:
                store.put(path.key, content, mode="create")
        else:
            with _draft_of(path, content) as draft:
                path.hardlink_to(draft)
    except (FileExistsError, LostRace):
        # A retry is refused too when its first try landed.
        return path.read_bytes() == content
    return True


def sync_to_disk(path: Location) -> None:
    """A file's content, or a folder's names. An object is durable once it can be read."""
    if isinstance(path, Path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_to_disk(folder.parent)


@contextlib.contextmanager
def _draft_of(path: Path, content: bytes, mode: int = 0o666) -> Iterator[Path]:
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
    sync_to_disk(path.parent)


def copy_file(source: Location, destination: Location) -> None:
    """In a folder it keeps its time, which is a commit's for time travel."""
    write_atomically(destination, source.read_bytes())
    if isinstance(destination, Path):
        os.utime(destination, ns=(source.stat().st_mtime_ns,) * 2)


def remove_files(paths: Sequence[Location]) -> None:
    """In no certain order. In a folder, Hadoop's checksum of each goes with it."""
    remove_objects([path for path in paths if isinstance(path, ObjectPath)])
    local_paths = [path for path in paths if isinstance(path, Path)]
    for path in local_paths:
        path.unlink(missing_ok=True)
        path.with_name(f".{path.name}.crc").unlink(missing_ok=True)
    for folder in filter(Path.is_dir, {path.parent for path in local_paths}):
        sync_to_disk(folder)


def remove_tree(folder: Location) -> None:
    if isinstance(folder, ObjectPath):
        folder.remove_tree()
        return
    if not folder.exists():
        return
    # Another process may be removing some of it too.
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        shutil.rmtree(folder)
    sync_to_disk(folder.parent)


def remove_empty_partitions(table: Location) -> None:
    if isinstance(table, ObjectPath):
        table.remove_empty_folders()
        return
    for folder in sorted((each for each in table.rglob("*=*") if each.is_dir()), reverse=True):
        if not any(folder.iterdir()):
            folder.rmdir()
            sync_to_disk(folder.parent)


def entries(folder: Location, pattern: str = "*") -> list[Location]:
    """By name. Empty where there is no such folder."""
    found: list[Location] = list(folder.glob(pattern))
    return sorted(found, key=str)


def files_under(folder: Location, skipping: Collection[str] = ()) -> Iterator[Location]:
    """`skipping` names folders, at any depth."""
    if isinstance(folder, ObjectPath):
        yield from (each for each in folder.files() if set(name_in(folder, each).split("/")[:-1]).isdisjoint(skipping))
        return
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in skipping]
        yield from (Path(parent, name) for name in sorted(names))


def names_under(folder: Location, skipping: Collection[str] = ()) -> Iterator[str]:
    """As `files_under`, by their paths in the folder. A Path for each would take longer than the listing."""
    if isinstance(folder, ObjectPath):
        yield from (name_in(folder, path) for path in files_under(folder, skipping))
        return
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in skipping]
        prefix = f"{parent}/".removeprefix(f"{folder}/")
        yield from (prefix + name for name in names)


def sizes_and_times(folder: Location, skipping: Collection[str] = ()) -> Iterator[tuple[str, int, float]]:
    """Each file's path in the folder, its size and its time. One that is removed meanwhile is left out."""
    if isinstance(folder, ObjectPath):
        for path in files_under(folder, skipping):
            yield name_in(folder, path), path.stat().st_size, path.stat().st_mtime
        return
    for name in names_under(folder, skipping):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(f"{folder}/{name}")  # noqa: PTH116
            yield name, status.st_size, status.st_mtime


def name_in(folder: Location, path: Location) -> str:
    return str(path).removeprefix(f"{folder}/")


def is_inside(path: Location, folder: Location) -> bool:
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def as_pattern(path: Location) -> str:
    """Spark's file readers take a path for a pattern."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", str(path))

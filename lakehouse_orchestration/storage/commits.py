"""Delta commits that only one of two rival writers can make, with a note that is stored atomically.

Each such commit takes the transaction version after the one that it was planned on.
"""

from __future__ import annotations

import contextlib
import json
import uuid
from collections.abc import Sequence
from typing import Any

from lakehouse_orchestration.config.errors import Unavailable
from lakehouse_orchestration.storage.delta_log import APP_ID, DeltaLog, commit_text, now_millis
from lakehouse_orchestration.storage.files import write_atomically, write_new
from lakehouse_orchestration.storage.log_actions import Action, actions_in
from lakehouse_orchestration.storage.log_checkpoints import checkpoint_if_due
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.object_path import Location

Note = dict[str, Any]


def lost_race(path: Location) -> Unavailable:
    return Unavailable(f"Another writer changed {path} during this run. Nothing is lost: run it again.")


def stamped(log: DeltaLog, note: Note | None) -> str:
    """The `userMetadata` of the next guarded commit."""
    stored = {"sequence": log.sequence + 1, "writer": uuid.uuid4().hex, "note": note or {}}
    return json.dumps(stored, separators=(",", ":"))


def commit(log: DeltaLog, info: Action, actions: Sequence[tuple[str, Action]], *, is_blind: bool = False) -> DeltaLog:
    """Write the next version. It is guarded if `info` has `userMetadata`.

    A commit that came first is in the way unless it changed no row and left this one's files alone, as OPTIMIZE may.
    Rows that it added are not in the way of a commit that `is_blind`, which has read none.
    """
    if "userMetadata" in info:
        actions = [("txn", {"appId": APP_ID, "version": log.sequence + 1, "lastUpdated": now_millis()}), *actions]
    removed = {action["path"] for kind, action in actions if kind == "remove"}
    text = commit_text(info | {"readVersion": log.version, "isBlindAppend": is_blind}, actions)
    while not write_new(place := LogFiles(log.path).commit_file(log.version + 1), text):
        for kind, action in actions_in(rival := place.read_bytes()):
            changes_rows = kind in ("add", "remove") and action.get("dataChange") and not is_blind
            is_guarded = kind == "txn" and action["appId"] == APP_ID
            if kind in ("metaData", "protocol") or changes_rows or is_guarded or action.get("path") in removed:
                raise lost_race(log.path)
        log = log.after(rival)
    log = log.after(text)
    checkpoint_if_due(log)
    return log


def _stored_note(info: Action) -> dict[str, Any]:
    try:
        stored = json.loads(info.get("userMetadata") or "{}")
    except ValueError:
        return {}
    return stored if isinstance(stored, dict) and "writer" in stored else {}


def note_of(info: Action) -> Note | None:
    """None for a commit that was not guarded, such as upkeep's."""
    return _stored_note(info).get("note")


def copy_path(table: Location) -> Location:
    """Old commits are trimmed and a checkpoint keeps no notes, so the newest note is also kept here."""
    return table / "_progress" / "latest.json"


def copied(table: Location) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return dict(json.loads(copy_path(table).read_bytes()))
    return {}


def newest_note(log: DeltaLog) -> Note:
    """That of the last guarded commit up to the log's version."""
    copy = copied(log.path)
    if copy.get("sequence", 0) == log.sequence:
        return dict(copy.get("note", {}))
    if copy.get("sequence", 0) > (newest := log.newest()).sequence:
        raise log.unreadable(f"the commit of version {newest.version + 1} is missing")
    for info in log.infos():
        if (stored := _stored_note(info)).get("sequence") == log.sequence:
            return dict(stored["note"])
    if not log.sequence:
        return {}
    raise log.unreadable(f"neither the log nor {copy_path(log.path)} holds the table's progress")


def keep_note(log: DeltaLog) -> None:
    """Make the copy that a writer killed just after its commit did not."""
    if copied(log.path).get("sequence", 0) != log.sequence:
        write_atomically(copy_path(log.path), json.dumps({"sequence": log.sequence, "note": newest_note(log)}))

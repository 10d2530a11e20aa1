"""Leaves a Delta log as other writers do."""

import json

import pyarrow.parquet
from deltalake import DeltaTable


def commit_files(table):
    return sorted((table / "_delta_log").glob("?" * 20 + ".json"))


def edit_added_files(commit, edit):
    """`edit` changes each `add` action in place."""
    lines = [json.loads(line) for line in commit.read_text().splitlines()]
    for line in lines:
        if "add" in line:
            edit(line["add"])
    commit.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def drop_statistics(commit):
    # The protocol asks for a row count beside a deletion vector.
    edit_added_files(commit, lambda add: add.get("deletionVector") or add.pop("stats", None))


def append_commit(table, *lines):
    version = int(commit_files(table)[-1].stem) + 1
    (table / "_delta_log" / f"{version:020}.json").write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def checkpoint_in_two_parts(table, is_finished=True):
    """A writer that dies leaves the first part, which has no data file, and no hint."""
    hint, delta = table / "_delta_log" / "_last_checkpoint", DeltaTable(table)
    earlier_hint = hint.read_text() if hint.exists() else None
    whole = hint.with_name(f"{delta.version():020}.checkpoint.parquet")
    if any(hint.parent.glob(f"{delta.version():020}.checkpoint*")):
        return
    delta.create_checkpoint()
    actions = pyarrow.parquet.read_table(whole)
    whole.unlink()
    parts = [actions.filter(actions["add"].is_null()), actions.filter(actions["add"].is_valid())]
    for number, part in enumerate(parts if is_finished else parts[:1], 1):
        pyarrow.parquet.write_table(part, whole.with_suffix(f".{number:010}.{2:010}.parquet"))
    if is_finished:
        hint.write_text(json.dumps({"version": delta.version(), "size": len(actions), "parts": 2}))
    else:
        hint.write_text(earlier_hint) if earlier_hint else hint.unlink()

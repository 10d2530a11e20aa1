"""AWS Glue's Data Catalog."""

from __future__ import annotations

import contextlib
from typing import Any

from lakehouse_orchestration.governance.listing import INPUT_FORMAT, OUTPUT_FORMAT, SERDE, Listed, Listing


class Glue:
    """With `is_governed`, a new database's tables start closed, and not open to all whom IAM allows."""

    def __init__(self, client: Any, *, is_governed: bool) -> None:
        self._client, self._is_governed = client, is_governed

    def find(self, schema: str, name: str) -> Listed | None:
        try:
            table = self._client.get_table(DatabaseName=schema, Name=name)["Table"]
        except self._client.exceptions.EntityNotFoundException:
            return None
        stored = table.get("StorageDescriptor", {})
        path = stored.get("SerdeInfo", {}).get("Parameters", {}).get("path")
        return Listed(path or stored.get("Location", ""), table.get("Parameters", {}))

    def tables(self, schema: str) -> list[dict[str, Any]]:
        with contextlib.suppress(self._client.exceptions.EntityNotFoundException):
            return list(self._client.get_paginator("get_tables").paginate(DatabaseName=schema).search("TableList[]"))
        return []

    def names(self, schema: str) -> list[str]:
        return [table["Name"] for table in self.tables(schema)]

    def put(self, listing: Listing, *, is_new: bool) -> None:
        # Athena and Lake Formation know only this spelling.
        location = listing.location.replace("s3a://", "s3://", 1)
        stored = {
            "Columns": [{"Name": name, "Type": kind, "Comment": comment} for name, kind, comment in listing.columns],
            "Location": location,
            "InputFormat": INPUT_FORMAT,
            "OutputFormat": OUTPUT_FORMAT,
            "SerdeInfo": {"SerializationLibrary": SERDE, "Parameters": {"path": location}},
        }
        table = {"Name": listing.name, "Description": listing.description, "TableType": "EXTERNAL_TABLE"}
        given = {"TableInput": table | {"StorageDescriptor": stored, "Parameters": listing.parameters}}
        if not is_new:
            self._client.update_table(DatabaseName=listing.schema, SkipArchive=True, **given)
            return
        closed: dict[str, Any] = {"CreateTableDefaultPermissions": []} if self._is_governed else {}
        with contextlib.suppress(self._client.exceptions.AlreadyExistsException):
            self._client.create_database(DatabaseInput={"Name": listing.schema} | closed)
        with contextlib.suppress(self._client.exceptions.AlreadyExistsException):
            self._client.create_table(DatabaseName=listing.schema, **given)

    def remove(self, schema: str, name: str) -> None:
        with contextlib.suppress(self._client.exceptions.EntityNotFoundException):
            self._client.delete_table(DatabaseName=schema, Name=name)

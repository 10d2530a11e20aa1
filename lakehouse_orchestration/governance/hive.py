"""A Hive Metastore, over Thrift. Needs no JVM."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from pymetastore.hive_metastore import ThriftHiveMetastore, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TException
from thrift.transport import TSocket, TTransport

from lakehouse_orchestration.config.errors import LakehouseError, Unavailable
from lakehouse_orchestration.governance.listing import INPUT_FORMAT, OUTPUT_FORMAT, SERDE, Listed, Listing

_TIMEOUT_MS = 30_000


class Hive:
    def __init__(self, client: Any) -> None:
        self._client = client

    def find(self, schema: str, name: str) -> Listed | None:
        try:
            table = self._client.get_table_req(ttypes.GetTableRequest(schema, name)).table
        except ttypes.NoSuchObjectException:
            return None
        path = (table.sd.serdeInfo.parameters or {}).get("path")
        return Listed(path or table.sd.location or "", table.parameters or {})

    def names(self, schema: str) -> list[str]:
        return list(self._client.get_all_tables(schema)) if schema in self._client.get_all_databases() else []

    def put(self, listing: Listing, *, is_new: bool) -> None:
        serde = ttypes.SerDeInfo(listing.name, SERDE, {"path": listing.location, "serialization.format": "1"})
        columns = [ttypes.FieldSchema(name, kind, comment or None) for name, kind, comment in listing.columns]
        stored = ttypes.StorageDescriptor(
            columns, listing.location, INPUT_FORMAT, OUTPUT_FORMAT, False, -1, serde, [], [], {}
        )
        table = ttypes.Table(listing.name, listing.schema, "lakehouse", int(time.time()), 0, 0, stored, [])
        table.parameters, table.tableType = listing.parameters | {"DO_NOT_UPDATE_STATS": "true"}, "EXTERNAL_TABLE"
        if not is_new:
            # It compares columns by position, and so refuses one that is added in the middle.
            with contextlib.suppress(ttypes.InvalidOperationException):
                self._client.alter_table(listing.schema, listing.name, table)
                return
            self.remove(listing.schema, listing.name)
        with contextlib.suppress(ttypes.AlreadyExistsException):
            folder = f"{listing.storage}/_lakehouse/schemas/{listing.schema}"
            self._client.create_database(ttypes.Database(listing.schema, None, folder, {}))
        with contextlib.suppress(ttypes.AlreadyExistsException):
            self._client.create_table(table)

    def remove(self, schema: str, name: str) -> None:
        with contextlib.suppress(ttypes.NoSuchObjectException):
            self._client.drop_table(schema, name, False)


@contextlib.contextmanager
def connected(uri: str) -> Iterator[Hive]:
    address = urlsplit(uri)
    socket = TSocket.TSocket(address.hostname, address.port)
    socket.setTimeout(_TIMEOUT_MS)
    TSocket.logger.disabled = True
    try:
        with contextlib.closing(TTransport.TBufferedTransport(socket)) as transport:
            transport.open()
            yield Hive(ThriftHiveMetastore.Client(TBinaryProtocol(transport)))
    except TTransport.TTransportException as error:
        raise Unavailable(f"The metastore at {uri} did not answer: {error}. Check that it runs.") from None
    except TException as error:
        cause = str(getattr(error, "message", error))[:400]
        raise LakehouseError(f"The metastore at {uri} refused: {cause}. It must itself reach the storage.") from None

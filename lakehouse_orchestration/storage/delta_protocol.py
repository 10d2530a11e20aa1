"""Delta's table features: those that are implemented, those that a table uses, and the protocol that announces them."""

from __future__ import annotations

from typing import Any

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.storage.delta_schema import parsed_schema
from lakehouse_orchestration.storage.object_path import Location

CHANGE_FEED = "delta.enableChangeDataFeed"
DELETION_VECTORS = "delta.enableDeletionVectors"
TYPE_WIDENING = "delta.enableTypeWidening"
COLUMN_MAPPING = "delta.columnMapping.mode"
CONSTRAINT = "delta.constraints."

# The features that an older protocol implies, by the writer version that brought each.
_BY_VERSION = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}
_FOR_READERS = {"columnMapping", "timestampNtz", "deletionVectors", "typeWidening", "variantType"}
# A table with any other reader feature is not opened.
READ_FEATURES = _FOR_READERS | {"typeWidening-preview", "variantType-preview", "v2Checkpoint", "vacuumProtocolCheck"}
# The in-process writer implements these. Spark writes a table with any other, unless it is unused and harmless.
WRITTEN_FEATURES = _FOR_READERS | {
    *("invariants", "checkConstraints", "changeDataFeed", "vacuumProtocolCheck", "domainMetadata", "clustering")
}
HARMLESS_IF_UNUSED = {"appendOnly", "generatedColumns", "identityColumns"}
# None of these brings files of its own, or a rule on which may go. With any other, no file is ever removed.
VACUUMED_FEATURES = {
    *(*READ_FEATURES, *WRITTEN_FEATURES, *HARMLESS_IF_UNUSED),
    *("allowColumnDefaults", "inCommitTimestamp", "rowTracking"),
}


class Unsupported(NeedsDecision):
    """The table is sound, so `repair` must not take it for damaged."""


def unsupported(table: Location, what: str) -> Unsupported:
    return Unsupported(
        f"{table} has {what}, which this release does not implement. Nothing was written or removed. Undo that with "
        "the writer that made it, for a feature by Spark's `ALTER TABLE ... DROP FEATURE`."
    )


def refuse_unreadable(table: Location, protocol: dict[str, Any]) -> None:
    if protocol["minReaderVersion"] > 3:
        raise unsupported(table, f"Delta's reader version {protocol['minReaderVersion']}")
    if unknown := set(protocol.get("readerFeatures") or ()) - READ_FEATURES:
        raise unsupported(table, f"the Delta reader feature {', '.join(sorted(unknown))}")


def unimplemented(protocol: dict[str, Any], implemented: set[str]) -> list[str]:
    """What the protocol asks of a writer beyond these features, in words."""
    if protocol["minWriterVersion"] > 7:
        return [f"Delta's writer version {protocol['minWriterVersion']}"]
    return [f"the Delta feature {feature}" for feature in sorted(writer_features(protocol) - implemented)]


def writer_features(protocol: dict[str, Any]) -> set[str]:
    version = protocol.get("minWriterVersion", 2)
    implied = {name for name, since in _BY_VERSION.items() if since <= version < 7}
    return implied | set(protocol.get("writerFeatures") or ())


def features_in_use(metadata: dict[str, Any]) -> set[str]:
    properties, schema = metadata.get("configuration") or {}, parsed_schema(metadata["schemaString"])
    used = {
        "appendOnly": properties.get("delta.appendOnly", "").lower() == "true",
        "invariants": bool(schema.required),
        "checkConstraints": any(key.startswith(CONSTRAINT) for key in properties),
        "changeDataFeed": properties.get(CHANGE_FEED, "").lower() == "true",
        "generatedColumns": "delta.generationExpression" in schema.marks,
        "columnMapping": properties.get(COLUMN_MAPPING, "none") != "none",
        "identityColumns": "delta.identity.start" in schema.marks,
        "timestampNtz": "timestamp_ntz" in schema.late_types,
        "variantType": "variant" in schema.late_types,
        "deletionVectors": properties.get(DELETION_VECTORS, "").lower() == "true",
        "typeWidening": properties.get(TYPE_WIDENING, "").lower() == "true",
    }
    return {name for name, is_used in used.items() if is_used}


def protocol_for(metadata: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """The lowest one that has the old one's features and those in use, so that the most readers can open the table."""
    features = writer_features(old) | features_in_use(metadata)
    if old and features == writer_features(old):
        return old
    if "writerFeatures" not in old and features <= _BY_VERSION.keys():
        version = max(map(_BY_VERSION.__getitem__, features))
        return {"minReaderVersion": 2 if "columnMapping" in features else 1, "minWriterVersion": version}
    for_readers = features & _FOR_READERS | set(old.get("readerFeatures") or ())
    listed = {"minWriterVersion": 7, "writerFeatures": sorted(features)}
    if for_readers <= {"columnMapping"}:
        return {"minReaderVersion": 2 if for_readers else 1} | listed
    return {"minReaderVersion": 3, "readerFeatures": sorted(for_readers)} | listed

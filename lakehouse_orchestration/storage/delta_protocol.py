"""Delta's table features: those that a table's metadata uses, and the protocol that announces them."""

from __future__ import annotations

from typing import Any

from lakehouse_orchestration.storage.delta_schema import parsed_schema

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

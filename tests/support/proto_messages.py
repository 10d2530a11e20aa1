"""Protobuf schemas, and their classes as protoc and Google's library make them."""

import functools
import pathlib
import subprocess
import sys
import tempfile

import grpc_tools
from google.protobuf import descriptor_pb2, message_factory

COMMON = 'syntax = "proto3"; package shop; message Address { string city = 1; }'
ORDERS = """
syntax = "proto3";
package shop;
import "common.proto";
import "confluent/type/decimal.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Order {
  enum State { NEW = 0; PAID = 1; }
  int32 id = 1;
  google.protobuf.Timestamp placed = 2;
  confluent.type.Decimal total = 3;
  State state = 4;
  Address address = 5;
  map<string, int32> counts = 6;
  uint64 huge = 7;
  google.protobuf.StringValue note = 8;
  repeated double ratios = 9;
  int32 unsent = 10;
  optional int32 absent = 11;
}
message Basket {
  message Line { int32 id = 1; string sku = 2; int64 qty = 3; }
  repeated Line lines = 1;
}
"""
_OTHERS = {
    "common.proto": COMMON,
    "confluent/type/decimal.proto": """syntax = "proto3"; package confluent.type;
        message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }""",
    "confluent/meta.proto": """syntax = "proto3"; package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }""",
}


@functools.cache
def _classes(text):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (_OTHERS | {"own.proto": text}).items():
            pathlib.Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(folder, name).write_text(content)
        known = pathlib.Path(grpc_tools.__file__).with_name("_proto")
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-I{known}", "--include_imports", "-oall"]
        subprocess.run([*protoc, "own.proto"], cwd=folder, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(pathlib.Path(folder, "all").read_bytes())
    return message_factory.GetMessages(files.file)


def message_class(name, text=ORDERS):
    outer, *inner = name.split(".")
    found = _classes(text)[f"shop.{outer}"]
    return message_factory.GetMessageClass(found.DESCRIPTOR.nested_types_by_name[inner[0]]) if inner else found

"""Compiles a registry's Protobuf schemas, which are texts that import each other by name."""

from __future__ import annotations

import base64
import binascii
import contextlib
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

# A registry knows these without a reference.
_BUILT_IN = {
    "confluent/meta.proto": "confluent_kafka.schema_registry.confluent.meta_pb2",
    "confluent/type/decimal.proto": "confluent_kafka.schema_registry.confluent.type.decimal_pb2",
}
_GOOGLE = re.compile(r"google/(?:protobuf|type)/\w+(?=\.proto$)")
_IMPORT = re.compile(r"""import\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")
_OWN = "lakehouse_record.proto"


def compiled(text: str, references: Mapping[str, str]) -> list[bytes]:
    """Its files, each after those that it imports. Empty if they do not compile."""
    return list(_compiled((*references.items(), (_OWN, text))))


@lru_cache(256)
def _compiled(texts: tuple[tuple[str, str], ...]) -> tuple[bytes, ...]:
    """Each of the `texts` comes after those that it imports."""
    files: dict[str, Any] = {}
    for name, text in texts:
        file = _serialized(text)
        for imported in file.dependency if file else _IMPORT.findall(text):
            files |= {each.name: each for each in _built_in(imported) if each.name not in files}
        if (file := file or _parsed(text, list(files.values()))) is None:
            return ()
        file.name = name
        files.setdefault(name, file)
    return tuple(file.SerializeToString() for file in files.values())


def _serialized(text: str) -> Any:
    """Clients register a compiled file in base64, and some registries give it back so."""
    with contextlib.suppress(binascii.Error, ValueError, DecodeError):
        return descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    return None


def _built_in(name: str) -> Iterator[Any]:
    module = f"{found[0].replace('/', '.')}_pb2" if (found := _GOOGLE.match(name)) else _BUILT_IN.get(name)
    with contextlib.suppress(ImportError):
        if module:
            file = descriptor_pb2.FileDescriptorProto.FromString(
                importlib.import_module(module).DESCRIPTOR.serialized_pb
            )
            file.name = name
            yield from (each for imported in file.dependency for each in _built_in(imported))
            yield file


def _parsed(text: str, imported: list[Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _OWN).write_text(text, encoding="utf-8")
        Path(folder, "imported").write_bytes(descriptor_pb2.FileDescriptorSet(file=imported).SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--descriptor_set_in=imported", "-ocompiled", _OWN]
        if subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode:
            return None
        return descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "compiled").read_bytes()).file[0]

"""`encoding: protobuf`: a message, read with its writer's schema. Well-known types become plain values."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress, repeat
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from lakehouse_orchestration.core.comparison import Mask, mask
from lakehouse_orchestration.core.convert.numbers import plain_decimal
from lakehouse_orchestration.core.convert.time_patterns import EPOCH
from lakehouse_orchestration.core.formats.avro import RESPELLED
from lakehouse_orchestration.core.json_values import ABSENT, Fraction, parse
from lakehouse_orchestration.core.value_columns import Structs, spread
from lakehouse_orchestration.sources.writer_schema import WriterSchema

Respell = Callable[[Any], Any]
# A field's Connect schema, and what gives its values as Connect's JSON has them; None where they are so already.
Described = tuple[dict[str, Any], Respell | None]
_INTEGERS = {"int32": ("INT32", "SINT32", "SFIXED32"), "int64": ("INT64", "SINT64", "SFIXED64", "UINT32", "FIXED32")}
_SCALARS: dict[int, Described] = {
    **{
        getattr(FieldDescriptor, f"TYPE_{name}"): ({"type": kind}, None)
        for kind, own in _INTEGERS.items()
        for name in own
    },
    **dict.fromkeys(
        (FieldDescriptor.TYPE_UINT64, FieldDescriptor.TYPE_FIXED64), ({"column_type": "decimal(20,0)"}, None)
    ),
    FieldDescriptor.TYPE_BOOL: ({"type": "boolean"}, None),
    FieldDescriptor.TYPE_STRING: ({"type": "string"}, None),
    FieldDescriptor.TYPE_BYTES: ({"type": "bytes"}, RESPELLED["bytes"]),
    FieldDescriptor.TYPE_FLOAT: ({"type": "float"}, RESPELLED["float"]),
    FieldDescriptor.TYPE_DOUBLE: ({"type": "double"}, RESPELLED["double"]),
}


def _timestamp(time: Any) -> str:
    if not 0 <= time.nanos < 10**9:
        raise ValueError("not a time")
    return f"{(EPOCH + datetime.timedelta(seconds=time.seconds)).isoformat()}.{time.nanos:09}Z"


def _decimal(number: Any) -> Any:
    if abs(number.scale) > 1000 or len(number.value) > 512:
        raise ValueError("not a decimal")
    return Fraction(
        plain_decimal(int.from_bytes(number.value, signed=True), number.scale) if any(number.value) else "0"
    )


def _as_json(message: Any) -> Any:
    return parse(json_format.MessageToJson(message))


_WELL_KNOWN: dict[str, Described] = {
    "google.protobuf.Timestamp": ({"type": "string", "name": "ZonedTimestamp"}, _timestamp),
    "google.protobuf.Duration": (
        {"type": "int64", "name": "NanoDuration"},
        lambda span: span.seconds * 10**9 + span.nanos,
    ),
    "google.type.Date": (
        {"type": "string", "name": "IsoDate"},
        lambda day: f"{day.year:04}-{day.month:02}-{day.day:02}",
    ),
    "google.type.TimeOfDay": (
        {"type": "int64", "name": "NanoTime"},
        lambda time: ((time.hours * 60 + time.minutes) * 60 + time.seconds) * 10**9 + time.nanos,
    ),
    "confluent.type.Decimal": ({"type": "bytes", "name": "Decimal"}, _decimal),
    **{
        f"google.protobuf.{name}": ({"type": "string"}, _as_json)
        for name in ("Struct", "Value", "ListValue", "FieldMask")
    },
}


# A KeyError is for a proto2 extension, which has no place among the message's fields.
_UNREADABLE = (DecodeError, ValueError, OverflowError, KeyError, json_format.Error)


def _refuse_unknown_fields(messages: Iterable[Any]) -> None:
    """A field that the writer's own schema lacks is damage, and would leave another at its zero."""
    if any(map(len, map(UnknownFieldSet, messages))):
        raise ValueError("unknown fields")


class Reader:
    scanned_type = (0,)

    def __init__(self, schema: WriterSchema) -> None:
        if not schema.references:
            raise ValueError("its schema is not valid Protobuf")
        self._pool = descriptor_pool.DescriptorPool()
        try:
            *_, self._file = map(self._pool.AddSerializedFile, schema.references)
        except (TypeError, DecodeError):
            raise ValueError("its schema is not valid Protobuf") from None
        self._types: dict[Hashable, tuple[Any, dict[str, Any], Respell] | None] = {}

    def split(self, body: bytes) -> tuple[Hashable, bytes]:
        """A count, and then so many indexes into the nested messages. A count of 0 stands for the first message."""
        if body[:1] == b"\0":
            return (0,), body[1:]
        found: list[int] = []
        number = shift = 0
        for at, byte in enumerate(body[:64], 1):
            number, shift = number | (byte & 127) << shift, shift + 7
            if byte < 128:
                found.append(number >> 1 ^ -(number & 1))
                number = shift = 0
                if len(found) > found[0]:
                    return tuple(found[1:]), body[at:]
        return None, body

    def _type(self, which: Any) -> tuple[Any, dict[str, Any], Respell] | None:
        if which not in self._types:
            message, choices = None, list(self._file.message_types_by_name.values())
            for index in which or ():
                message = choices[index] if 0 <= index < len(choices) else None
                choices = list(message.nested_types) if message else []
            self._types[which] = message and (
                message_factory.GetMessageClass(message).FromString,
                *self._message(message, ()),
            )
        return self._types[which]

    def connect(self, which: Hashable) -> dict[str, Any] | None:
        return found[1] if (found := self._type(which)) else None

    def read(self, which: Hashable, body: bytes) -> Any:
        if (found := self._type(which)) is None:
            return ABSENT
        try:
            return found[2](found[0](body))
        except _UNREADABLE:
            return ABSENT

    def scan(self, bodies: pa.Array) -> tuple[Sequence[Any], Mask]:
        """Those of the file's first message; none if one of them is damaged."""
        is_first = mask(pc.starts_with(bodies, b"\0"))
        with contextlib.suppress(*_UNREADABLE):
            if is_first.any() and (found := self._type(self.scanned_type)):
                messages = list(map(found[0], pc.binary_slice(bodies.filter(is_first), 1, 2**31).to_pylist()))
                return self._columns(messages, ()), is_first
        return [], np.zeros(len(bodies), bool)

    def _columns(self, messages: list[Any], inside: tuple[str, ...]) -> Structs:
        """What `_message` gives for each of them, read a field at a time. There is at least one."""
        kind, fields = type(messages[0]), {}
        _refuse_unknown_fields(messages)
        if kind.DESCRIPTOR.is_extendable:
            raise ValueError("it may have extensions")
        inside = (*inside, kind.DESCRIPTOR.full_name)
        for field in kind.DESCRIPTOR.fields:
            is_sent, (connect, respell) = np.ones(len(messages), bool), self._field(field, inside)
            if field.has_presence:
                is_sent = np.fromiter(map(kind.HasField, messages, repeat(field.name)), bool, len(messages))
            sent = list(map(attrgetter(field.name), messages if is_sent.all() else compress(messages, is_sent)))
            if sent and "fields" in connect:
                fields[field.name] = spread(self._columns(sent, inside), is_sent)
            else:
                fields[field.name] = spread(list(map(respell, sent)) if respell else sent, is_sent)
        return Structs(fields, np.ones(len(messages), bool))

    def _message(self, message: Any, inside: tuple[str, ...]) -> tuple[dict[str, Any], Respell]:
        described = {field: self._field(field, (*inside, message.full_name)) for field in message.fields}
        respellings = {field: (field.name, respell) for field, (_, respell) in described.items()}
        # A field that was not sent is NULL if it can be absent, and else has its type's zero.
        empty = message_factory.GetMessageClass(message)()
        unsent = {
            name: None if field.has_presence else (respell or (lambda value: value))(getattr(empty, name))
            for field, (name, respell) in respellings.items()
        }

        def as_dict(own: Any) -> dict[str, Any]:
            _refuse_unknown_fields([own])
            found = unsent.copy()
            for field, value in own.ListFields():
                name, respell = respellings[field]
                found[name] = respell(value) if respell else value
            return found

        fields = [connect | {"field": field.name} for field, (connect, _) in described.items()]
        return {"type": "struct", "fields": fields}, as_dict

    def _field(self, field: Any, inside: tuple[str, ...]) -> Described:
        if field.message_type and field.message_type.GetOptions().map_entry:
            values, respell = self._single(field.message_type.fields_by_name["value"], inside)
            entry = respell or (lambda value: value)
            return {"type": "map", "values": values}, lambda own: {_key_text(key): entry(own[key]) for key in own}
        connect, item = self._single(field, inside)
        if field.is_repeated:
            return {"type": "array", "items": connect}, lambda own: list(map(item, own) if item else own)
        return connect, item

    def _single(self, field: Any, inside: tuple[str, ...]) -> Described:
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return {"type": "string"}, lambda number: names.get(number, str(number))
        message = field.message_type
        if message is None or message.full_name in _WELL_KNOWN:
            connect, respell = _WELL_KNOWN[message.full_name] if message else _SCALARS[field.type]
            parameters = self._parameters(field)
            # Confluent's converter keeps a decimal's precision and scale, and a narrow integer's width, in an option.
            given = {"type": parameters["connect.type"]} if "connect.type" in parameters else {}
            given |= {"name": parameters["connect.name"]} if "connect.name" in parameters else {}
            digits = {"connect.decimal.precision": parameters["precision"]} if "precision" in parameters else {}
            return connect | given | {"parameters": parameters | digits}, respell
        if message.file.name == "google/protobuf/wrappers.proto":
            connect, inner = _SCALARS[message.fields[0].type]
            return connect, lambda wrapper: inner(wrapper.value) if inner else wrapper.value
        # No column can hold a message that holds itself, so from there on it is JSON.
        return ({"type": "string"}, _as_json) if message.full_name in inside else self._message(message, inside)

    def _parameters(self, field: Any) -> dict[str, str]:
        try:
            option: Any = self._pool.FindExtensionByName("confluent.field_meta")
        except KeyError:
            return {}
        options = message_factory.GetMessageClass(option.containing_type).FromString(
            field.GetOptions().SerializeToString()
        )
        return dict(options.Extensions[option].params)


def _key_text(key: Any) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)

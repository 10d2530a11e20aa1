"""JSON as Python values that lose nothing: a number with a fraction or an exponent stays its text."""

from __future__ import annotations

import contextlib
import json
import math
import re
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.core.comparison import is_set, mask, where

# A field that a record does not have. JSON's null is None.
ABSENT: Any = msgspec.UNSET
Fraction = msgspec.Raw
NOTHING = {type(None), type(ABSENT)}
MAX_DEPTH = 1000

# So that MAX_DEPTH decides what is too deep, and not the depth of the caller's stack.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 10 * MAX_DEPTH))

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(float_hook=Fraction).decode
_INTEGER = re.compile(r"[\x00-\x20\x7f]*([+-]?)0*([0-9]{1,19})[\x00-\x20\x7f]*")
# Over 38 digits, or an exponent with more digits than a double holds.
_TOO_LONG = re.compile(r"-?(?:\d{39}|[\d.]{40}|[\d.]{19,39}[eE]|[\d.]{1,39}[eE][+-]?\d{3})")
_CONTROL_ESCAPE = re.compile(r"\\(?:u00[01][a-f]|.)")


def parse(content: bytes | str) -> Any:
    """ABSENT for what is not exactly one JSON value, has a key twice in one object, or nests too deeply."""
    raw = content.encode() if isinstance(content, str) else content
    try:
        value = _decode(raw)
        if not has_every_key(raw, value):
            json.loads(raw, object_pairs_hook=_refuse_repeats, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return ABSENT
    return ABSENT if may_be_too_deep(raw) and _depth(value) >= MAX_DEPTH else value


def why_refused(raw: bytes) -> str:
    """For what `parse` has refused."""
    too_deep = f"nested more deeply than the limit of {MAX_DEPTH - 1:,} levels"
    try:
        value = _decode(raw)
    except RecursionError:
        return too_deep
    except ValueError:
        return "not valid JSON"
    return too_deep if _depth(value) >= MAX_DEPTH else "not valid JSON\nan object has the same key twice"


def parse_each(contents: list[bytes]) -> list[Any]:
    """As `parse` does, and faster where all are valid. The caller has ruled out that they nest too deeply."""
    with contextlib.suppress(ValueError, RecursionError):
        values, joined = list(map(_decode, contents)), b"".join(contents)
        if b"{" not in joined or has_every_key(joined, values):
            return values
    return list(map(parse, contents))


def has_every_key(raw: bytes, parsed: Any) -> bool:
    """The parser keeps the last of two equal keys, so one that it dropped shows as a lost colon. False if in doubt."""
    return raw.count(b":") == encode(parsed).count(b":") and b"\\u003" not in raw


def may_be_too_deep(raw: bytes) -> bool:
    return len(raw) >= 2 * MAX_DEPTH and raw.count(b"[") + raw.count(b"{") >= MAX_DEPTH


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [each for each in level if isinstance(each, dict | list)]:
        level, depth = (
            [item for each in level for item in (each.values() if isinstance(each, dict) else each)],
            depth + 1,
        )
    return depth


def field_of(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def sorted_names(names: Any) -> list[str]:
    """In the order in which stored JSON text and maps have them."""
    return sorted(names, key=lambda name: name.encode("utf-16-be"))


def double_text(number: float, digits: str | None = None) -> str:
    """As Java writes it, such as `100.0` and `1.0E7`."""
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
    if abs(number) == 5e-324:
        digits = digits or repr(number).replace("5e", "4.9e")
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return digits or repr(number)
    mantissa, exponent = f"{Decimal(digits or repr(number)).normalize():E}".split("E")
    return f"{mantissa}{'' if '.' in mantissa else '.0'}E{int(exponent)}"


def written(number: Any) -> str:
    """A number's own characters."""
    return str(number) if isinstance(number, int) else bytes(number).decode()


def _number_text(number: Any) -> str:
    text = written(number)
    whole_part, _, fraction = text.lstrip("-").partition(".")
    if "e" in text or "E" in text or len(whole_part.lstrip("0")) + len(fraction) > 38:
        return double_text(float(text))
    text = text.rstrip("0").rstrip(".") if fraction else text
    return "0" if text == "-0" else text


def text_of(value: Any, spell: Callable[[Any], str] = _number_text) -> str | None:
    """A string's characters, or the JSON of anything else. By default, equal numbers are spelled alike."""
    if type(value) is str:
        return value
    if value is None or value is ABSENT:
        return None
    return spell(value) if type(value) in (int, Fraction) else json_text(value, spell)


def json_text(value: Any, spell: Callable[[Any], str] = _number_text) -> str:
    match value:
        case str():
            quoted = json.dumps(value, ensure_ascii=False)
            return _CONTROL_ESCAPE.sub(lambda found: found[0][:2] + found[0][2:].upper(), quoted)
        case dict():
            fields = (f"{json_text(key)}:{json_text(value[key], spell)}" for key in sorted_names(value))
            return "{" + ",".join(fields) + "}"
        case list():
            return f"[{','.join(json_text(item, spell) for item in value)}]"
        case bool() | None:
            return json.dumps(value)
    text = spell(value)
    return f'"{text}"' if text.endswith("Infinity") else text


def loses_digits(value: Any) -> bool:
    """Whether `text_of` rounds a number in the value."""
    if isinstance(value, dict | list):
        return any(map(loses_digits, value.values() if isinstance(value, dict) else value))
    if type(value) not in (int, Fraction):
        return False
    text = written(value)
    return bool(_TOO_LONG.match(text)) and not (text.lstrip("-").startswith("0.") and len(text.lstrip("-")) == 40)


def integer_of(text: str | None) -> int | None:
    """None unless the text is a 64-bit integer."""
    found = _INTEGER.fullmatch(text or "")
    number = int(found[1] + found[2]) if found else None
    return number if number is not None and -(2**63) <= number < 2**63 else None


def texts_of(values: Sequence[Any]) -> pa.Array:
    with contextlib.suppress(pa.ArrowException):
        return pa.array(values, pa.string())
    if values.count(ABSENT) == len(values):
        return pa.nulls(len(values), pa.string())
    return pa.array(list(map(text_of, values)), pa.string())


def integers_of(values: Sequence[Any]) -> pa.Array:
    """NULL where a value is no 64-bit integer."""
    with contextlib.suppress(pa.ArrowException, OverflowError):
        return pa.array(values, pa.int64())
    return integers_in(texts_of(values))


def integers_in(texts: pa.Array) -> pa.Array:
    is_short = mask(pc.and_(pc.ascii_is_decimal(texts), pc.less(pc.binary_length(texts), 19)))
    if (is_short | ~is_set(texts)).all():
        return texts.cast(pa.int64())
    others = pa.array([integer_of(text) for text in texts.filter(~is_short).to_pylist()], pa.int64())
    return pc.replace_with_mask(where(is_short, texts).cast(pa.int64()), pa.array(~is_short), others)

"""Reads a YAML file into a model, with errors that give the file, the line and the nearest valid key."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.config.text_files import marked_encoding

MAX_FILE_BYTES = 1 << 20
# Anchors can make a small file expand without bound.
_MAX_VALUES = 100_000
_VARIABLE = re.compile(r"\$(\$?)\{(?:(\w+)(?::-([^}]*))?|secret:([^}]+))\}")
# Word processors and chat tools put in curly quotes, which YAML would take as part of the value.
_CURLY_QUOTED = re.compile("[\u201c\u2018](.*)[\u201d\u2019]", re.DOTALL)

KeyPath = Sequence[str | int]
Model = TypeVar("Model", bound=BaseModel)


class Misdeclared(ValueError):
    """A validator's complaint about the key at `location`, below the model that raises it."""

    def __init__(self, message: str, *location: str | int) -> None:
        super().__init__(message)
        self.location = location


def nearest(word: str, choices: Sequence[str]) -> str:
    """The end of a sentence about an unknown word."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if close:
        return f"did you mean '{by_lower_case[close[0]]}'?"
    return f"choose from: {', '.join(choices)}" if choices else "there are none"


def overlay(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, Mapping) and isinstance(overrides, Mapping)):
        return overrides
    return dict(base) | {key: overlay(base.get(key), value) for key, value in overrides.items()}


class Declared(BaseModel):
    """A part of a YAML file. It refuses unknown keys, and takes an empty value for one left out."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key in valid or cls.model_config.get("extra") == "allow":
                continue
            if data[key] is None and key.endswith((")", ">")):
                raise Misdeclared('inside { } a value with a comma needs quotes, as in "decimal(12,2)"', key)
            raise Misdeclared(f"unknown key '{key}'; {nearest(key, valid)}", key)
        # An empty value stands for the default, except where `null` is a setting of its own.
        fields = cls.model_fields.items()
        nullable = {
            name
            for name, field in fields
            if isinstance(field.default, int) and type(None) in get_args(field.annotation)
        }
        return {key: value for key, value in data.items() if value is not None or key in nullable}


def _in_words(problem: Mapping[str, Any]) -> str:
    details = problem.get("ctx", {})
    match problem["type"]:
        case "missing":
            return "is required"
        case "too_long":
            return f"has more than the limit of {details['max_length']:,}; remove some"
        case "too_short" | "string_too_short" if details["min_length"] == 1:
            return "must not be empty"
    message = re.sub(r"a valid dictionary.*", "keys with values", str(details.get("error") or problem["msg"]))
    return re.sub("(?:Input|String) should", "should", message)


class YamlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._values = 0
        self._overrides: KeyPath = ()
        try:
            self.text = self._text()
            documents = [found for found in YAML().load_all(self.text) if found is not None]
        except DuplicateKeyError as error:
            raise self._syntax_error(error, "this key is there twice; remove one") from None
        except MarkedYAMLError as error:
            advice = "; indent with spaces, not tabs" if "\\t" in str(error.problem) else ""
            raise self._syntax_error(error, f"not valid YAML: {error.problem}{advice}") from None
        except (YAMLError, RecursionError, ValueError) as error:
            raise UsageError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
        if len(documents) > 1:
            raise UsageError(f"{path}: holds {len(documents)} YAML documents; keep one a file")
        self.document: Any = documents[0] if documents else {}
        if not isinstance(self.document, dict):
            raise UsageError(f"{path}:1: expected lines of the form 'key: value'")

    def _syntax_error(self, error: MarkedYAMLError, message: str) -> UsageError:
        return UsageError(f"{self.path}:{error.problem_mark.line + 1}: {message}")

    def _text(self) -> str:
        try:
            if self.path.stat().st_size > MAX_FILE_BYTES:
                raise UsageError(f"{self.path}: larger than the limit of 1 MB for a YAML file")
            content = self.path.read_bytes()
            text = content.decode(marked_encoding(content) or "utf-8")
        except OSError as error:
            raise UsageError(f"{self.path}: {error.strerror}") from None
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise UsageError(f"{self.path}:{line}: not UTF-8 text; save the file as UTF-8") from None
        text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
        text = re.sub(r"(?m)[ \t\xa0]+$", "", text)
        # Text copied from a web page is indented with no-break spaces.
        return re.sub(r"(?m)^[ \xa0-]+|:\xa0", lambda found: found[0].replace("\xa0", " "), text)

    def _expand(self, node: Any, location: KeyPath) -> Any:
        """Plain Python values, with ${VAR} filled in after parsing, so that its value stays text."""
        self._values += 1
        if self._values > _MAX_VALUES or len(location) > 50:
            raise UsageError(f"{self.path}: nests or expands too far; write its anchors out")
        if isinstance(node, Mapping):
            return {str(key): self._expand(value, (*location, key)) for key, value in node.items()}
        if isinstance(node, list):
            return [self._expand(value, (*location, index)) for index, value in enumerate(node)]
        if isinstance(node, ScalarBoolean):
            return bool(node)
        for kind in (bool, int, float):
            if isinstance(node, kind):
                return kind(node)
        if not isinstance(node, str):
            return node
        if _CURLY_QUOTED.fullmatch(node):
            raise self.error(location, "the value is in curly quotes; use straight ones (\" or ')")

        def value_of(found: re.Match[str]) -> str:
            escaped, name, default, secret = found.groups()
            if escaped:
                return found[0][1:]
            if secret:
                try:
                    return aws.secret(secret)
                except LakehouseError as error:
                    raise type(error)(str(self.error(location, str(error)))) from None
            if default is not None:
                return os.environ.get(name) or default
            if name not in os.environ:
                raise self.error(location, f"{name} is not set; export it, or write ${{{name}:-default}}")
            return os.environ[name]

        return _VARIABLE.sub(value_of, str(node))

    def validate(
        self,
        model: type[Model],
        data: Any = None,
        under: KeyPath = (),
        complete: Callable[[dict[str, Any]], dict[str, Any]] = dict,
        **extra: Any,
    ) -> Model:
        """Validate the document, or `data` that was drawn from it. Keys below `under` have overridden the others.

        `complete` adds what comes from elsewhere, in which no variable is filled in.
        """
        self._overrides = under
        try:
            return model.model_validate(complete(self._expand(self.document if data is None else data, ())) | extra)
        except ValidationError as error:
            lines = []
            for problem in error.errors(include_input=False):
                cause = problem.get("ctx", {}).get("error")
                location = (*problem["loc"], *getattr(cause, "location", ()))
                lines.append(str(self.error(location, _in_words(problem))))
            raise UsageError("\n".join(lines)) from None

    def error(self, location: KeyPath, message: str) -> UsageError:
        overridden = (*self._overrides, *location)
        if self._find(overridden)[0] - len(self._overrides) >= max(1, self._find(location)[0]):
            location = overridden
        where = ".".join(str(step) for step in location)
        return UsageError(f"{self.path}:{self._find(location)[1] + 1}: {where + ': ' if where else ''}{message}")

    def _find(self, location: KeyPath) -> tuple[int, int]:
        """How many of its steps the file has, and the line of the last of them."""
        node, depth, line = self.document, 0, 0
        for step in location:
            if isinstance(node, CommentedMap) and step in (node.lc.data or ()):
                line = node.lc.key(step)[0]
            elif isinstance(node, CommentedSeq) and isinstance(step, int) and step < len(node):
                line = node.lc.item(step)[0]
            else:
                break
            node, depth = node[step], depth + 1
        return depth, line

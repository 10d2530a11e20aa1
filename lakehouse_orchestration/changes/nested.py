"""Structs, arrays and maps: their value, their first misfit, and their undeclared fields."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from lakehouse_orchestration.changes import scalars
from lakehouse_orchestration.changes.value import OBJECT, Value, is_whole, let, parse, pick, text_of
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.column import Column
from lakehouse_orchestration.project.source import Source
from lakehouse_orchestration.project.types import DataType

NO_FIELDS = "CAST(array() AS array<string>)"


def field_schema(fields: str, name: str) -> str:
    """One field's schema out of the array of a Connect struct's fields."""
    if fields == "NULL":
        return "NULL"
    return f"get(filter({fields}, _field -> {pick('_field', '$.field')} = {sql.literal(name)}), 0)"


def unpacked(variant: str, text: str) -> str:
    """A JSON column or a CSV cell holds its structure as text."""
    inner = let(
        "_parsed", parse(text), lambda parsed: f"if({is_whole(parsed)}, {pick(parsed, '$[0]', 'variant')}, {variant})"
    )
    return (
        f"CASE WHEN {text} IS NULL THEN NULL WHEN try_cast({variant} AS binary) IS NULL THEN {variant} ELSE {inner} END"
    )


@dataclass(frozen=True)
class Nested:
    """A place inside a column. `variant` is a name, so that it may be used many times."""

    variant: str
    schema: str
    target: DataType
    label: str
    column: Column
    source: Source
    path: str = ""
    depth: int = 0

    def _name(self, stem: str) -> str:
        return f"_{stem}_{self.depth}"

    def _scalar(self, body: Callable[[Value, str], str]) -> str:
        json_source = self.source.model_copy(update={"encoding": "json"})
        value = Value(self.variant, "_leaf", self.schema, self.column.wire(self.path), json_source)
        result = let(
            "_ready", scalars.prepared(value, self.target), lambda text: scalars.converted(text, value, self.target)
        )
        return let("_leaf", text_of(self.variant, json_source), lambda _: body(value, result))

    def _parts(self, body: Callable[[str], str]) -> str:
        """Bind the fields, elements or entries; NULL where the value has another shape."""
        fields, items = (f"try_cast({self.variant} AS {kind})" for kind in (OBJECT, "array<variant>"))
        if self.target.name != "map":
            return let(self._name("parts"), fields if self.target.name == "struct" else items, body)
        # Connect writes a map whose keys are no strings as an array of pairs.
        pair = sql.struct({"key": pick("_pair", "$[0]"), "value": pick("_pair", "$[1]", "variant")})
        is_pair = "size(try_cast(_pair AS array<variant>)) <=> 2"
        pairs = f"if(forall({items}, _pair -> {is_pair}), transform({items}, _pair -> {pair}), NULL)"
        return let(self._name("parts"), f"coalesce(map_entries({fields}), {pairs})", body)

    def _each_field(self, parts: str, body: Callable[[Nested], str]) -> dict[str, str]:
        results = {}
        for name, target in self.target.children:
            child = replace(
                self,
                variant=self._name("item"),
                schema=field_schema(pick(self.schema, "$.fields", "array<variant>"), name),
                target=target,
                label=f"{self.label}.{name}",
                path=f"{self.path}.{name}".lstrip("."),
                depth=self.depth + 1,
            )
            results[name] = child._bound(f"try_element_at({parts}, {sql.literal(name)})", body)
        return results

    def _each_item(self, parts: str, body: Callable[[Nested], str]) -> str:
        is_map, entry = self.target.name == "map", self._name("entry")
        child = replace(
            self,
            variant=self._name("item"),
            schema=pick(self.schema, "$.values" if is_map else "$.items", "variant"),
            target=self.target.item,
            label=f"{self.label}[]",
            depth=self.depth + 1,
        )
        return f"transform({parts}, {entry} -> {child._bound(f'{entry}.value' if is_map else entry, body)})"

    def _bound(self, variant: str, body: Callable[[Nested], str]) -> str:
        return let(
            self.variant,
            variant,
            lambda _: let(self._name("schema"), self.schema, lambda schema: body(replace(self, schema=schema))),
        )

    def _map_keys(self, parts: str) -> str:
        return f"transform({parts}, _entry -> try_cast(_entry.key AS {self.target.children[0][1]}))"

    def value(self) -> str:
        """Sound only where `misfit` is NULL."""
        if not self.target.children:
            return self._scalar(lambda _, result: result)

        def build(parts: str) -> str:
            if self.target.name == "struct":
                return f"if({parts} IS NULL, NULL, {sql.struct(self._each_field(parts, Nested.value))})"
            items = self._each_item(parts, Nested.value)
            return items if self.target.name == "array" else f"map_from_arrays({self._map_keys(parts)}, {items})"

        return self._parts(build)

    def misfit(self) -> str:
        if not self.target.children:
            return self._scalar(
                lambda value, result: (
                    f"if({value.text} IS NOT NULL AND {result} IS NULL, "
                    f"{scalars.complaint(value, self.target, self.label)}, NULL)"
                )
            )

        def find(parts: str) -> str:
            wrong = f"{parts} IS NULL"
            if self.target.name == "struct":
                inner = sql.first_of(self._each_field(parts, Nested.misfit).values())
                declared = [name for name, _ in self.target.children]
                others = f"array_except(map_keys({parts}), {sql.literal(declared)})"
                wrong += (
                    f" OR exists({others}, _name -> lower(_name) IN "
                    f"({sql.literals(name.lower() for name in declared)}))"
                )
            else:
                inner = f"get(array_compact({self._each_item(parts, Nested.misfit)}), 0)"
            if self.target.name == "map":
                wrong += f" OR size(array_distinct(array_compact({self._map_keys(parts)}))) < size({parts})"
            reason = sql.literal(f"{self.label} does not fit {self.target}\n")
            return sql.case(
                (f"{self.variant} IS NULL OR is_variant_null({self.variant})", "NULL"),
                (wrong, f"concat({reason}, left(to_json({self.variant}), 200))"),
                otherwise=inner,
            )

        return self._parts(find)

    def undeclared(self) -> str:
        """The paths of fields that the type lacks."""
        if not self.target.contains("struct"):
            return NO_FIELDS

        def find(parts: str) -> str:
            if self.target.name != "struct":
                return f"array_distinct(flatten({self._each_item(parts, Nested.undeclared)}))"
            declared = sql.literal([name for name, _ in self.target.children])
            own = (
                f"transform(array_except(map_keys({parts}), {declared}), "
                f"_name -> concat({sql.literal(self.label + '.')}, _name))"
            )
            return f"concat({', '.join([own, *self._each_field(parts, Nested.undeclared).values()])})"

        return f"coalesce({self._parts(find)}, {NO_FIELDS})"

"""Dates, timestamps and times of day. A unit is declared or in the schema, never guessed."""

from lakehouse_orchestration.changes.numbers import exact_decimal
from lakehouse_orchestration.changes.value import Value, let, matches
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.types import DataType

INSTANT_UNITS = {"Date": "days", "Timestamp": "millis", "MicroTimestamp": "micros", "NanoTimestamp": "nanos"}
CLOCK_UNITS = {
    "Time": "millis",
    "MicroTime": "micros",
    "NanoTime": "nanos",
    "MicroDuration": "micros",
    "NanoDuration": "nanos",
}
_DAY = 86_400_000_000
# The years 1 to 9999, in microseconds.
FIRST_MICROS, LAST_MICROS = -62_135_596_800_000_000, 253_402_300_799_999_999
# PostgreSQL's infinities, as Debezium writes them for each precision and for dates.
_INFINITY = ("infinity", "9223372036825200", "9223372036825200000", "-2147472692")
_MINUS_INFINITY = ("-infinity", "-9223372036832400", "-9223372036832400000", "-2147472691")
_DATE = r"\d{4}(?:-\d\d?-|/\d\d?/)\d\d?"
_CLOCK = r"[Tt ]\d\d?:\d\d(?::\d\d(?:\.\d{1,6}0{0,3})?)?"
_ZONE = r"(?: ?(?:[Zz]|UTC|[+-]\d\d(?::?\d\d)?))"


def unit_of(value: Value, by_logical_type: dict[str, str]) -> str:
    by_schema = [(value.is_logical(name), f"'{unit}'") for name, unit in by_logical_type.items()]
    other_kind = value.is_logical(*(name for name in INSTANT_UNITS | CLOCK_UNITS if name not in by_logical_type))
    return sql.case(*by_schema, (other_kind, "NULL"), otherwise=sql.literal(value.wire.unit))


def counted_micros(text: str, unit: str) -> str:
    count = f"try_cast({text} AS bigint)"
    by_unit = {
        "'days'": f"try_multiply({count}, {_DAY}L)",
        "'seconds'": f"try_cast({exact_decimal(text, 24, 6)} * 1000000 AS bigint)",
        "'millis'": f"try_multiply({count}, 1000L)",
        "'micros'": count,
        "'nanos'": f"if({count} % 1000 = 0, {count} DIV 1000, NULL)",
    }
    if unit in by_unit or unit == "NULL":
        return by_unit.get(unit, "bigint(NULL)")
    branches = " ".join(f"WHEN {name} THEN {micros}" for name, micros in by_unit.items() if name in unit)
    return f"CASE {unit} {branches} END"


def _infinity(value: Value, positive: str, negative: str) -> list[tuple[str, str]]:
    return [
        (f"{value.text} IN ({sql.literals(_INFINITY)})", positive),
        (f"{value.text} IN ({sql.literals(_MINUS_INFINITY)})", negative),
    ]


def _instant_unit(value: Value, target: DataType) -> str:
    is_days = target.name == "date" and value.source.format != "plain"
    return sql.first_of(
        [unit_of(value, INSTANT_UNITS), sql.case((value.has_no_schema, "'days'")) if is_days else "NULL"]
    )


def lacks_unit(value: Value, target: DataType) -> str:
    if value.wire.format:
        return "false"
    return f"{_instant_unit(value, target)} IS NULL AND try_cast({value.text} AS double) IS NOT NULL"


def to_temporal(value: Value, target: DataType) -> str:
    wire, text = value.wire, f"trim({value.text})"
    zone = wire.timezone if target.name == "timestamp" else None

    def local(instant: str) -> str:
        return f"to_utc_timestamp({instant}, {sql.literal(zone)})" if zone else instant

    iso = f"try_cast(upper(replace({text}, '/', '-')) AS timestamp)"
    # An offset would be dropped on the way into a type that has no zone.
    zones = _ZONE if target.name == "timestamp" else r"(?: ?(?:[Zz]|UTC|\+00(?::?00)?))"
    written = sql.case(
        (matches(text, f"{_DATE}{_CLOCK}{zones}"), iso), (matches(text, f"{_DATE}(?:{_CLOCK})?"), local(iso))
    )
    formatted = f"try_to_timestamp({text}, {sql.literal(wire.format)})"
    has_offset = any(letter in (wire.format or "") for letter in "XxZzVO")
    counted = counted_micros(text, _instant_unit(value, target))
    if zone:
        counted = (
            f"if({counted} BETWEEN {FIRST_MICROS}L AND {LAST_MICROS}L, "
            f"unix_micros({local(f'timestamp_micros({counted})')}), NULL)"
        )
    by_format = f"unix_micros({formatted if has_offset else local(formatted)})" if wire.format else "NULL"
    micros = sql.first_of([by_format, counted, f"unix_micros({written})"])
    if wire.infinity == "clamp":
        last = LAST_MICROS - LAST_MICROS % _DAY if target.name == "date" else LAST_MICROS
        micros = sql.case(*_infinity(value, f"{last}L", f"{FIRST_MICROS}L"), otherwise=micros)

    def checked(name: str) -> str:
        whole_days = f" AND {name} % {_DAY}L = 0" if target.name == "date" else ""
        return f"if({name} BETWEEN {FIRST_MICROS}L AND {LAST_MICROS}L{whole_days}, {name}, NULL)"

    return f"CAST(timestamp_micros({let('_micros', micros, checked)}) AS {target})"


def text_branches(value: Value) -> list[tuple[str, str]]:
    """CASE branches that spell out a counted time for a string column."""
    is_declared_clock = f"try_cast({value.text} AS bigint) IS NOT NULL" if value.wire.unit else "false"

    def instant(micros: str) -> str:
        shown = f"replace(string(timestamp_micros({micros})), ' ', 'T')"
        iso = f"if({value.is_logical('Date')}, left({shown}, 10), {shown})"
        in_range = (f"{micros} BETWEEN {FIRST_MICROS}L AND {LAST_MICROS}L", iso)
        return sql.case(*_infinity(value, "'infinity'", "'-infinity'"), in_range)

    def clock(micros: str) -> str:
        """Hours may pass 24 and be negative, as in MySQL's TIME and in an interval."""
        size = f"abs({micros})"
        parts = f"{size} DIV 3600000000, {size} DIV 60000000 % 60, {size} DIV 1000000 % 60"
        fraction = f"if({size} % 1000000 = 0, '', rtrim('0', format_string('.%06d', {size} % 1000000)))"
        shown = f"concat(if({micros} < 0, '-', ''), format_string('%02d:%02d:%02d', {parts}), {fraction})"
        return f"if({micros} > -9223372036854775807L, {shown}, NULL)"

    return [
        (
            value.is_logical(*INSTANT_UNITS),
            let("_micros", counted_micros(value.text, unit_of(value, INSTANT_UNITS)), instant),
        ),
        (
            sql.any_of([value.is_logical(*CLOCK_UNITS), is_declared_clock]),
            let("_micros", counted_micros(value.text, unit_of(value, CLOCK_UNITS)), clock),
        ),
    ]


def is_infinite(value: Value) -> str:
    return f"{value.text} IN ({sql.literals(_INFINITY + _MINUS_INFINITY)})"

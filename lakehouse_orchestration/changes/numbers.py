"""Numbers, exactly or not at all. Each expression is NULL where the value does not fit."""

from lakehouse_orchestration.changes.value import Value, let, matches, pick
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.types import DataType

_NUMBER = r"[+-]?(?:\d{1,1500}+(?:\.\d{0,1500}+)?|\.\d{1,1500}+)(?:[eE][+-]?\d{1,4})?"
_NOT_FINITE = "(?i)nan|[+-]?inf(?:inity)?"
_MAX_DECIMAL_BYTES = 512


def base64_bytes(text: str) -> str:
    return f"if(length({text}) % 4 = 0, try_to_binary({text}, 'base64'), NULL)"


def short_signed_digits(digits: str) -> str:
    return f"conv(lpad({digits}, 16, if({digits} >= '8', 'F', '0')), 16, -10)"


def _signed_digits(digits: str) -> str:
    """Big-endian two's complement, given in hex, as decimal text."""
    negative, short = f"{digits} >= '8'", short_signed_digits(digits)
    # Longer values are multiplied out a byte at a time, in limbs of nine digits with the lowest first.
    byte = f"bigint(conv(substr({digits}, _at, 2), 16, 10))"
    addend = f"if({negative}, 255 - {byte} + int(_at + 1 = length({digits})), {byte})"
    step = (
        f"aggregate(_limbs, array({addend}), (_done, _limb) -> concat(slice(_done, 1, size(_done) - 1), array("
        "(_limb * 256 + element_at(_done, -1)) % 1000000000, (_limb * 256 + element_at(_done, -1)) DIV 1000000000"
        ")), _done -> if(element_at(_done, -1) = 0, slice(_done, 1, size(_done) - 1), _done))"
    )
    limbs = f"aggregate(sequence(1, length({digits}), 2), array(0L), (_limbs, _at) -> {step})"
    joined = f"array_join(transform(reverse({limbs}), _limb -> lpad(string(_limb), 9, '0')), '')"
    long = f"concat(if({negative}, '-', ''), regexp_replace({joined}, '^0+(?=.)', ''))"
    return sql.case(
        (f"length({digits}) BETWEEN 2 AND 16", short),
        (f"length({digits}) BETWEEN 18 AND {2 * _MAX_DECIMAL_BYTES}", long),
    )


def _is_variable_scale(value: Value) -> str:
    shaped = f"""startswith({value.text}, '{{"scale":') AND NOT {value.is_string}"""
    by_shape = sql.all_of([value.has_no_schema, shaped]) if value.source.format != "plain" else "false"
    return sql.any_of([value.is_logical("VariableScaleDecimal"), by_shape])


def is_encoded_decimal(value: Value) -> str:
    declared = value.has_no_schema if value.wire.source_scale is not None else "false"
    fixed_scale = sql.all_of([sql.any_of([value.is_logical("Decimal"), declared]), value.is_string])
    return sql.any_of([fixed_scale, _is_variable_scale(value)])


def decoded_decimal(value: Value) -> str:
    """Connect's Decimal or Debezium's VariableScaleDecimal, as text such as `-1234E-2`."""
    own_scale = pick(value.variant, "$.scale", "bigint")
    schema_scale = pick(value.schema, "$.parameters.scale", "bigint")
    scale = sql.first_of([own_scale, schema_scale, sql.literal(value.wire.source_scale)])
    encoded = f"coalesce({pick(value.variant, '$.value')}, {value.text})"
    unscaled = let("_hex", f"hex({base64_bytes(encoded)})", _signed_digits)
    return f"concat({unscaled}, 'E', string(try_subtract(0L, {scale})))"


def plain_decimal(text: str) -> str:
    """`-1234E-2` as `-12.34`."""
    digits = f"ltrim('-', substring_index({text}, 'E', 1))"
    scale = f"-try_cast(substring_index({text}, 'E', -1) AS smallint)"
    padded = f"lpad({digits}, greatest(length({digits}), {scale} + 1), '0')"
    point = f"concat(left({padded}, length({padded}) - {scale}), '.', right({padded}, {scale}))"
    body = f"if({scale} > 0, {point}, concat({digits}, repeat('0', -({scale}))))"
    return f"concat(if(startswith({text}, '-'), '-', ''), {body})"


def is_bits(value: Value) -> str:
    return sql.any_of([value.is_logical("Bits"), value.has_no_schema if value.wire.bits else "false"])


def bit_string(value: Value) -> str:
    """Debezium's little-endian bytes as `1000000011`."""
    width = sql.first_of([pick(value.schema, "$.parameters.length", "int"), sql.literal(value.wire.bits)])

    def from_hex(digits: str) -> str:
        byte = f"lpad(conv(substr({digits}, _at, 2), 16, 2), 8, '0')"
        bits = f"array_join(transform(sequence(length({digits}) - 1, 1, -2), _at -> {byte}), '')"
        return sql.case((f"{digits} = ''", "'0'"), (f"length({digits}) <= 1024", bits))

    def to_width(bits: str) -> str:
        # A bit string of unbounded width has the largest integer as its length.
        fits = f"length(ltrim('0', {bits})) <= {width}"
        exact = f"right(concat(repeat('0', {width}), {bits}), {width})"
        return sql.case((f"coalesce({width} > 4096, true)", bits), (fits, exact))

    return let("_bits", let("_hex", f"hex({base64_bytes(value.text)})", from_hex), to_width)


def number_text(value: Value) -> str:
    """The number in a value as decimal text, however it was encoded."""
    source = value.source
    if source.encoding == "csv":
        return _local_number(f"btrim({value.text}, ' \u00a0\\t')", source.csv.decimal_mark)
    # Digits are base64 too, so such a string could be either.
    ambiguous = f"{value.has_no_schema} AND {value.is_string} AND NOT {matches(value.text, _NOT_FINITE)}"
    as_integer = "if(length(ltrim('0', _number)) <= 64, conv(_number, 2, 10), NULL)"
    return sql.case(
        (is_encoded_decimal(value), decoded_decimal(value)),
        (is_bits(value), let("_number", bit_string(value), lambda _: as_integer)),
        (ambiguous if source.format != "plain" and source.decimals == "precise" else "false", "NULL"),
        otherwise=value.text,
    )


def _local_number(text: str, decimal_mark: str | None) -> str:
    """Thousands separators are read only once the decimal mark is declared: `1,234` could be either."""
    if decimal_mark is None:
        return text
    grouping = f"[{'.' if decimal_mark == ',' else ','} '\u00a0\u202f]"
    sound = matches(text, rf"[+-]?(?:\d*|\d{{1,3}}(?:{grouping}\d{{3}})+)(?:[{decimal_mark}]\d*)?(?:[eE].*)?")
    return f"if({sound}, replace(regexp_replace({text}, {sql.literal(grouping)}, ''), ',', '.'), NULL)"


def exact_decimal(text: str, precision: int, scale: int) -> str:
    """Spark's own cast rounds, so the digits past the scale are counted first."""
    mantissa = f"substring_index(upper({text}), 'E', 1)"
    exponent = f"if(contains(upper({text}), 'E'), int(substring_index(upper({text}), 'E', -1)), 0)"
    whole_length = f"length(substring_index({mantissa}, '.', 1))"
    significant = f"rtrim('0', replace({mantissa}, '.', ''))"
    return sql.case(
        (
            matches(text, rf"-?\d{{1,38}}+(?:\.\d{{0,{scale}}}+|E-?[0-{min(scale, 9)}])?"),
            f"try_cast({text} AS decimal({precision},{scale}))",
        ),
        (f"NOT {matches(text, _NUMBER)}", "NULL"),
        (f"{significant} IN ('', '-', '+')", f"CAST(0 AS decimal({precision},{scale}))"),
        (
            f"length({significant}) - {whole_length} - {exponent} <= {scale}",
            f"try_cast({text} AS decimal({precision},{scale}))",
        ),
    )


def to_number(text: str, target: DataType, value: Value) -> str:
    if target.name == "decimal":
        return f"if({value.was_rounded}, NULL, {exact_decimal(text, target.precision, target.scale)})"
    if target.name in ("double", "float"):
        return _to_floating(text, target, value)
    written_as_fraction = f"if({value.was_rounded}, NULL, {exact_decimal(text, 19, 0)})"
    return f"coalesce(try_cast({text} AS {target}), try_cast({written_as_fraction} AS {target}))"


def _to_floating(text: str, target: DataType, value: Value) -> str:
    """The nearest double stands for a fraction; an integer must come back as it went in."""
    double = f"try_cast({text} AS double)"
    exact = f"try_cast({text} AS decimal(38,0)) <=> try_cast({double} AS decimal(38,0))"
    checked = sql.case(
        (matches(text, r"-?\d{1,15}+\.\d{1,20}+|-?[1-9]\d{0,14}+") + f" AND {double} <> 0", double),
        (matches(text, _NOT_FINITE), f"if({value.is_string}, {double}, NULL)"),
        (f"NOT {matches(text, _NUMBER)} OR abs({double}) = double('inf')", "NULL"),
        (f"{double} = 0", f"if({value.was_rounded} OR {matches(text, '[^eE]*[1-9].*')}, NULL, {double})"),
        (matches(text, r"[+-]?\d+"), f"if({exact}, {double}, NULL)"),
        otherwise=double,
    )
    if target.name == "double":
        return checked
    fits = "_double IN (double(float(_double)), double(string(float(_double))))"
    return let("_double", checked, lambda name: f"if({fits}, float({name}), NULL)")

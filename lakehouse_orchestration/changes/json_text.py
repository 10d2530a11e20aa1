"""`encoding: json` and `csv`: a record's bytes as text."""

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table


def payload(column: str) -> str:
    """Without a schema registry's prefix or a byte order mark. No JSON text starts with either."""
    return sql.case(
        (f"substr({column}, 1, 1) = X'00' AND length({column}) > 5", f"string(substr({column}, 6))"),
        (f"substr({column}, 1, 3) = X'EFBBBF'", f"string(substr({column}, 4))"),
        otherwise=f"string({column})",
    )


def key_text() -> str:
    return f"try_validate_utf8({payload('key')})"


def text_stages(table: Table) -> list[dict[str, str]]:
    """Bind `_text`, `_key_text` and `_unreadable`, as every encoding does."""
    advice = "; set source.csv.charset, such as windows-1252" if table.source.encoding == "csv" else ""
    return [
        {"_text": f"try_validate_utf8({payload('_value')})", "_key_text": key_text()},
        {"_unreadable": f"if(_text IS NULL AND _value IS NOT NULL, {sql.literal(f'not valid UTF-8{advice}')}, NULL)"},
    ]

"""CSV as people save it, turned into one JSON object a row."""

from __future__ import annotations

import csv
import itertools
import json
import logging
import re
from collections.abc import Iterator
from json.encoder import encode_basestring

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.source import header_name
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.sources.file_checks import DecimalMarks, refuse_missing_columns
from lakehouse_orchestration.storage.object_path import Location

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
MAX_CELLS = 100_000
_CELL_TEXT = re.compile('"[^"]*"')
log = logging.getLogger(__name__)


def _spelling(name: str) -> str:
    return header_name(name).replace("_", "")


def csv_records(lines: Iterator[str], table: Table, path: Location, landed: int | None) -> Iterator[tuple[int, str]]:
    """A row that does not match the header comes as a JSON array, which the decoder quarantines."""
    csv.field_size_limit(32 << 20)
    lines = _within_limit(lines, path)
    head = list(itertools.islice(lines, max(_HEADER_WITHIN, table.source.csv.header_line or 0)))
    if not "".join(head).strip():
        return
    declared = {_spelling(table.field_of(column)): header_name(table.field_of(column)) for column in table.columns}
    skipped, delimiter = _find_header(head, table, set(declared), path)
    # In a file with a space after each delimiter, a quote still opens its cell.
    padded = delimiter not in "\t " and all(cell[:1] == " " for cell in head[skipped].split(delimiter)[1:])
    rows = csv.reader(itertools.chain(head[skipped:], lines), delimiter=delimiter, skipinitialspace=padded, strict=True)
    line = skipped + 1
    try:
        header = next(rows)
        names = _names(header, declared, f"{path}:{line}")
        line, template = skipped + rows.line_num + 1, _template(names)
        marks, count = DecimalMarks(names, table, path), 0
        for cells in rows:
            if cells != header and "".join(cells).strip():
                if count == landed:
                    refuse_missing_columns(names, table, path)
                count += 1
                marks.add(line, cells)
                if landed is not None and count > landed:
                    marks.refuse_mixed()
                is_regular = template and len(cells) == len(names)
                yield line, template % tuple(map(encode_basestring, cells)) if is_regular else _record(names, cells)
            line = skipped + rows.line_num + 1
        if landed is not None and count > landed:
            marks.refuse_unproven(delimiter)
    except csv.Error as error:
        raise NeedsDecision(
            f"{path}:{line}: a quoted cell is not closed properly ({error}). Fix the line: a quote inside a "
            'cell is written twice, as "".'
        ) from None


def _within_limit(lines: Iterator[str], path: Location) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_CELLS and max(map(_CELL_TEXT.sub("", line).count, _DELIMITERS)) > MAX_CELLS:
            raise NeedsDecision(
                f"{path}:{number} has over {MAX_CELLS:,} cells, which is the limit. Check that the file has "
                "its line breaks."
            )
        yield line


def _find_header(head: list[str], table: Table, declared: set[str], path: Location) -> tuple[int, str]:
    """The line and the delimiter that give the most declared columns."""
    dialect = table.source.csv
    hinted = re.fullmatch(r'"?sep=(.)"?\s*', head[0])
    delimiters = dialect.delimiter or (hinted[1] if hinted else _DELIMITERS)
    numbers = range(len(head)) if dialect.header_line is None else range(dialect.header_line - 1, len(head))[:1]

    def matches(candidate: tuple[int, str]) -> int:
        cells = head[candidate[0]][: 1 << 20].split(candidate[1])
        return len(declared & {_spelling(cell) for cell in cells})

    best = max(itertools.product(numbers, delimiters), key=matches, default=None)
    if best is None or not matches(best):
        raise NeedsDecision(
            f"{path}: no line near the top names any of the columns ({', '.join(list(table.columns)[:8])}). "
            "Add a header row, map the names with 'from', or set source.csv.delimiter or header_line."
        )
    if dialect.header_line is None and (doubt := _doubt(head, *best, declared)):
        raise NeedsDecision(
            f"{path}:{best[0] + 1} names the most columns, but {doubt}. Give the file one header row at its top, "
            "or name the header's line with source.csv.header_line."
        )
    if titles := sum(bool(line.strip(f"{best[1]} \r\n")) for line in head[: best[0] if not hinted else 0]):
        log.info(
            "%s: line %s is the header; %s above it taken as a title",
            path,
            best[0] + 1,
            f"the {titles} lines" if titles > 1 else "the line",
        )
    return best


def _doubt(head: list[str], header: int, delimiter: str, declared: set[str]) -> str | None:
    """Why taking this line for the header might leave rows out."""

    def cells(line: str) -> list[str]:
        return [
            cell
            for cell in _CELL_TEXT.sub(lambda quoted: quoted[0].replace(delimiter, " "), line).split(delimiter)
            if cell.strip(' "\r\n')
        ]

    own = cells(head[header])
    for number, above in enumerate(map(cells, head[:header]), 1):
        named = sum(_spelling(cell) in declared for cell in above)
        if len(above) > 1 and (len(above) >= len(own) or named == len(above)):
            return f"line {number} above it looks like {'a header too' if named == len(above) else 'a row'}"
    is_sparse = 2 * len(declared & set(map(_spelling, own))) <= len(declared)
    return (
        "it also has a number, as a row would"
        if is_sparse and any(_spelling(cell).isdecimal() for cell in own)
        else None
    )


def _names(header: list[str], declared: dict[str, str], where: str) -> list[str]:
    names = [declared.get(_spelling(cell), header_name(cell)) for cell in header]
    for index, name in enumerate(names):
        if name and name in names[:index]:
            if name in declared.values():
                raise NeedsDecision(f"{where}: two columns are named '{name}'. Rename one in the file.")
            names[index] = f"{name}_{index + 1}"
    return names


def _template(names: list[str]) -> str:
    """What `_record` gives for a row with a cell for each name, with `%s` for the cells. Empty if a name is."""
    fields = (f"{encode_basestring(name).replace('%', '%%')}: %s" for name in names)
    return f"{{{', '.join(fields)}}}" if all(names) and len(set(names)) == len(names) else ""


def _record(names: list[str], cells: list[str]) -> str:
    last_named = max(index for index, name in enumerate(names) if name)
    if len(cells) <= last_named or any(cell.strip() for cell in cells[len(names) :]):
        return json.dumps(cells, ensure_ascii=False)
    pairs = enumerate(zip(names, cells, strict=False), 1)
    row = {name or f"column_{number}": cell for number, (name, cell) in pairs if name or cell.strip()}
    return json.dumps(row, ensure_ascii=False)

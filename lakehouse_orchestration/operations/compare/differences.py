"""Finds the rows in which one version of silver differs from one snapshot of the database.

Both sides sum their rows' hashes by ranges of the key's hash. Only the ranges whose sums differ are split further, and
only the rows that then still differ cross the wire.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core import row_texts
from lakehouse_orchestration.core.comparison import Indexes
from lakehouse_orchestration.core.row_texts import HASH_BITS
from lakehouse_orchestration.operations.compare.pairing import Pairing
from lakehouse_orchestration.sources.databases.base import Database
from lakehouse_orchestration.tables.stored import StoredTable

# The search ends once it has found so many.
MAX_DIFFERENCES = 10_000
_ROWS_A_RANGE, _SPLIT_BITS = 256, 4
_SUM_MODULUS = 2**48

Row = dict[str, str | None]


@dataclass(frozen=True)
class Difference:
    """The rows that each side has for one key, as text. `stored_keys` are silver's keys, in their own types."""

    in_database: list[Row]
    in_silver: list[Row]
    stored_keys: pa.Table | None
    columns: list[str]

    @property
    def kind(self) -> str:
        if not (self.in_database and self.in_silver):
            return "missing" if self.in_database else "extra"
        return "changed" if len(self.in_database) == len(self.in_silver) else "repeated"


class Search:
    """It keeps two hashes of each of silver's rows in memory, 16 bytes a row."""

    def __init__(self, database: Database, silver: StoredTable, pairing: Pairing, key: Sequence[str]) -> None:
        self._database, self._silver, self._pairing, self._key = database, silver, pairing, key
        self._stored = [name for name in silver.log.columns if name in pairing.columns or name in key]
        self._keys = np.zeros(0, np.int64)

    def everywhere(self) -> dict[int, Difference]:
        """By the key's hash."""
        names, keys, rows = list(self._pairing.columns), [self._keys], [self._keys]
        for part in self._silver.scan(self._stored):
            keys.append(self._pairing.key_hashes(part))
            rows.append(row_texts.hashes(self._pairing.texts(part, names)))
        self._keys, row_hashes = np.concatenate(keys), np.concatenate(rows)
        count = max(len(self._keys), sum(source.estimated_rows for source in self._pairing.sources), 1)
        first = max(0, math.ceil(math.log2(count / _ROWS_A_RANGE)))
        found: dict[int, Difference] = {}
        for suspects in self._narrowed(row_hashes, [0, first, first + _SPLIT_BITS, HASH_BITS], [0]):
            found |= self._by_rows(suspects)
            if len(found) >= MAX_DIFFERENCES:
                break
        return found

    def among(self, key_hashes: Collection[int]) -> dict[int, Difference]:
        parts = map(self._pairing.key_hashes, self._silver.scan(self._pairing.key))
        self._keys = np.concatenate([self._keys[:0], *parts])
        return self._by_rows(list(key_hashes))

    def _narrowed(self, row_hashes: Indexes, bits: list[int], ranges: list[int]) -> Iterator[list[int]]:
        """The key hashes that differ within the ranges, each of which is named by the first `bits[0]` bits."""
        for start in range(0, len(ranges), MAX_DIFFERENCES):
            own = ranges[start : start + MAX_DIFFERENCES]
            if len(bits) == 1:
                yield own
                continue
            theirs = self._database_sums(bits[0], bits[1], own)
            ours = self._silver_sums(row_hashes, bits[0], bits[1], own)
            differing = sorted(each for each in theirs.keys() | ours.keys() if theirs.get(each) != ours.get(each))
            yield from self._narrowed(row_hashes, bits[1:], differing)

    def _database_sums(self, bits: int, finer_bits: int, ranges: list[int]) -> dict[int, int]:
        sums, database, pairing = Counter[int](), self._database, self._pairing
        for source in pairing.sources:
            key, row = (
                pairing.key_hash_sql(database, source),
                pairing.texts_sql(database, source, list(pairing.columns)),
            )
            within = f"WHERE ({key} >> {HASH_BITS - bits}) IN ({', '.join(map(str, ranges))})" if bits else ""
            for own, total in database.query(
                f"SELECT {key} >> {HASH_BITS - finer_bits}, sum({database.hash_of(row)}) % {_SUM_MODULUS} "
                f"FROM {database.rows_of(source)} {within} GROUP BY 1"
            ):
                sums[int(own)] += int(total or 0)
        return {own: total % _SUM_MODULUS for own, total in sums.items()}

    def _silver_sums(self, row_hashes: Indexes, bits: int, finer_bits: int, ranges: list[int]) -> dict[int, int]:
        is_within = np.isin(self._keys >> (HASH_BITS - bits), ranges)
        finer, places = np.unique(self._keys[is_within] >> (HASH_BITS - finer_bits), return_inverse=True)
        sums = np.zeros(len(finer), np.int64)
        np.add.at(sums, places, row_hashes[is_within])
        return dict(zip(finer.tolist(), (sums % _SUM_MODULUS).tolist(), strict=True))

    def _by_rows(self, key_hashes: list[int]) -> dict[int, Difference]:
        names, database, pairing = list(self._pairing.columns), self._database, self._pairing
        theirs, ours, typed = defaultdict(list), defaultdict(list), defaultdict(list)
        for source in pairing.sources:
            key, texts = pairing.key_hash_sql(database, source), ", ".join(pairing.texts_sql(database, source, names))
            within = f"{key} IN ({', '.join(map(str, key_hashes))})"
            for own, *values in database.query(f"SELECT {key}, {texts} FROM {database.rows_of(source)} WHERE {within}"):
                theirs[int(own)].append(dict(zip(names, values, strict=True)))
        is_wanted, start = np.isin(self._keys, key_hashes), 0
        for part in self._silver.scan(self._stored):
            rows, start = part.filter(is_wanted[start : start + len(part)]), start + len(part)
            as_text = pa.table(pairing.texts(rows, names), names=names).to_pylist()
            for index, (own, row) in enumerate(zip(pairing.key_hashes(rows).tolist(), as_text, strict=True)):
                ours[own].append(row)
                typed[own].append(rows.select(self._key).slice(index, 1))
        found = {}
        for own in key_hashes:
            columns = self._differing(theirs[own], ours[own])
            if columns or len(theirs[own]) != len(ours[own]):
                keys = pa.concat_tables(typed[own]) if typed[own] else None
                found[own] = Difference(theirs[own], ours[own], keys, columns)
        return found

    def _differing(self, theirs: list[Row], ours: list[Row]) -> list[str]:
        pairs = list(zip(sorted(theirs, key=str), sorted(ours, key=str), strict=False))
        return [
            name
            for name, column in self._pairing.columns.items()
            if not all(
                row_texts.are_alike(a[name], b[name], str(column.form), is_array=column.is_array) for a, b in pairs
            )
        ]

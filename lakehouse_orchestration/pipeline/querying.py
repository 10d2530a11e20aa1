"""Read-only SQL over the lake."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lakehouse_orchestration.engine import catalog, sql
from lakehouse_orchestration.engine.audit_trail import audited
from lakehouse_orchestration.engine.delta_log import DamagedLog, DeltaLog
from lakehouse_orchestration.engine.session import Engine, brief
from lakehouse_orchestration.project.errors import UsageError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_REFUSAL = "`lakehouse sql` only reads: give one SELECT, SHOW, DESCRIBE or EXPLAIN statement."


def _first_word(query: str) -> str:
    from sqlglot.dialects import Spark
    from sqlglot.errors import SqlglotError

    try:
        tokens = Spark().tokenize(query)
    except SqlglotError:
        return ""
    return tokens[0].text.upper() if tokens else ""


def without_values(text: str) -> str:
    """A query may name a person, and the audit table is never erased from. Comments go too."""
    from sqlglot.dialects import Spark
    from sqlglot.errors import SqlglotError

    # sqlglot takes all that follows these words for one string.
    lead = re.match(r"(?i)\s*(explain|show)\b", text)
    try:
        tokens = Spark().tokenize(text[lead.end() :] if lead else text)
    except SqlglotError:
        return "(unreadable)"
    words = [lead[1]] if lead else []
    words += ("?" if re.search("STRING|NUMBER|HINT", each.token_type.name) else each.text for each in tokens)
    return re.sub(r" ?([.(]) | (?=[,)])", lambda found: found[1] or "", " ".join(words))[:10_000]


def query(engine: Engine, text: str) -> DataFrame:
    with audited_query(engine, text) as rows:
        return rows


@contextlib.contextmanager
def audited_query(engine: Engine, text: str) -> Iterator[DataFrame]:
    """On record with the outcome of the block."""
    stored = catalog.all_tables(engine.project)
    used = [name for name in stored if re.search(rf"\b{re.escape(name)}\b", text.replace("`", ""), re.IGNORECASE)]
    with audited(engine, "query", ", ".join(used) or None) as entry:
        for name in used:
            # It refuses a newer format. Spark may still read the older versions of a damaged table.
            with contextlib.suppress(DamagedLog):
                DeltaLog(stored[name])
        rows = _analysed(engine, text)
        # Only now, since a value whose quotes were forgotten looks like a name.
        entry.detail = without_values(text)
        yield rows


def _analysed(engine: Engine, text: str) -> DataFrame:
    from pyspark.errors import AnalysisException, ParseException

    spark, lowered = engine.spark, text.lower()
    # The text is run as it is checked: Spark must not fill in ${…} between the two.
    spark.conf.set("spark.sql.variable.substitute", "false")
    first = _first_word(text)
    schemas = [schema for schema in catalog.SCHEMAS if schema in lowered or first == "SHOW"]
    catalog.register(spark, engine.project, schemas, used_in="" if first == "SHOW" else text)
    try:
        if first not in ("SHOW", "DESCRIBE", "DESC", "EXPLAIN"):
            _must_be_query(engine, text)
        rows = spark.sql(text)
        _ = rows.schema
    except ParseException as error:
        raise UsageError(brief(error)) from None
    except AnalysisException as error:
        message = brief(error).splitlines()[0]
        if "TABLE_OR_VIEW_NOT_FOUND" in message:
            stored = list(catalog.all_tables(engine.project))
            message = (
                f"{message.partition(' Verify')[0]} The tables are: "
                f"{', '.join(stored) or 'none yet; run `lakehouse sync`'}."
            )
        raise UsageError(message) from None
    return rows


def _must_be_query(engine: Engine, text: str) -> None:
    """Spark's own grammar decides: only a query can follow DESCRIBE QUERY."""
    from pyspark.errors import ParseException

    try:
        engine.spark.sql(f"DESCRIBE QUERY {text}")
    except ParseException as error:
        cause = brief(error).splitlines()[0].partition(" (line")[0]
        raise UsageError(f"{_REFUSAL} Spark says: {cause}") from None


def quarantine_groups(engine: Engine, name: str, examples: int) -> DataFrame:
    path = engine.project.storage / "quarantine" / name
    shown = "left(coalesce(try_validate_utf8(string(value)), concat('base64:', base64(substr(value, 1, 225)))), 300)"
    ranked = (
        "SELECT reason, topic, `partition`, `offset`, detail, count(*) OVER (PARTITION BY reason) AS records, "
        f"{shown} AS value, row_number() OVER (PARTITION BY reason ORDER BY batch, "
        f"topic, `partition`, `offset`) AS number "
        f"FROM {sql.delta(path)}"
    )
    with audited(engine, "query", f"quarantine.{name}", "quarantine list"):
        return engine.spark.sql(
            f"SELECT * EXCEPT (number) FROM ({ranked}) WHERE number <= {examples} ORDER BY records DESC, reason, number"
        )

"""What a format says about a record, as SQL expressions."""

from dataclasses import dataclass

from lakehouse_orchestration.changes.value import pick


@dataclass(frozen=True)
class Body:
    """Where a record's parsed payload and its Connect schema are. A path is empty, or `.field`."""

    variant: str
    root: str
    schema: str

    def pick(self, path: str, kind: str = "string") -> str:
        """Integers are read through their text, since VARIANT's own cast makes 1 of 1.5."""
        picked = pick(self.variant, f"{self.root}{path}", kind.replace("bigint", "string"))
        return f"try_cast({picked} AS {kind})" if "bigint" in kind else picked


@dataclass(frozen=True)
class Envelope:
    """`stages` bind names in turn; the other fields may use them, and `_is_tombstone` and `_order_time`.

    They must bind `_row`, a map of the row's fields, and `_op`.
    """

    stages: list[dict[str, str]]
    row_fields: str
    problem: str
    before: str = "CAST(NULL AS map<string,variant>)"
    source_position: str = "array()"
    time: str = "_order_time"
    emitted: str = "unix_micros(_order_time)"
    snapshot: str = "NULL"
    own_fields: str = "false"

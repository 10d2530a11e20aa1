"""Failures that a user can act on. Each message names the cause and the fix."""


class LakehouseError(Exception):
    """A table or its surroundings failed."""

    exit_code = 1


class UsageError(LakehouseError):
    """A wrong call or a wrong declaration."""

    exit_code = 2


class NeedsDecision(LakehouseError):
    """A table has stopped, and no retry helps until a person acts."""


class Unavailable(LakehouseError):
    """A server did not answer, or another writer won. A retry may help."""


class Busy(Unavailable):
    """Another run has held a lock for longer than this one may wait."""


class SqlFailure(LakehouseError):
    """An expression of a table file failed on a row."""

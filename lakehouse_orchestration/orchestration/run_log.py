"""The package's log and its errors, as a Dagster run shows them."""

import contextlib
import logging
from collections.abc import Iterator

import dagster as dg

from lakehouse_orchestration.config.errors import Busy, LakehouseError


class _ToRunLog(logging.Handler):
    def __init__(self, run_log: logging.Logger) -> None:
        super().__init__(logging.INFO)
        self.run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self.run_log.log(record.levelno, record.getMessage())


@contextlib.contextmanager
def logging_to(run_log: logging.Logger) -> Iterator[None]:
    logger, handler = logging.getLogger("lakehouse_orchestration"), _ToRunLog(run_log)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextlib.contextmanager
def reporting(run_log: logging.Logger) -> Iterator[None]:
    """Put the package's log in the run's, and its errors without their stack."""
    with logging_to(run_log):
        try:
            yield
        except LakehouseError as error:
            raise failure([error]) from None


@contextlib.contextmanager
def unless_busy() -> Iterator[None]:
    """A sensor or a schedule comes back by itself, so a table that is locked for long is no failure."""
    try:
        yield
    except Busy as error:
        logging.getLogger(__name__).warning("%s", error)


def failure(errors: list[LakehouseError]) -> dg.Failure:
    return dg.Failure("\n".join(map(str, errors)), metadata={"exit_code": max(error.exit_code for error in errors)})

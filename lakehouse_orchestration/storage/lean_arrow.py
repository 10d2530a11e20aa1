"""Keeps pyarrow from importing pandas, which costs a command half a second and 50 MB."""

import sys

import pyarrow as pa


def spare_pandas() -> None:
    """pyarrow looks for pandas once, when it makes its first array. It looks again if it is asked for a DataFrame."""
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        try:
            pa.array([0])
        finally:
            del sys.modules["pandas"]

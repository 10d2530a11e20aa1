"""Keeps pyarrow from importing pandas, which costs a command half a second and 50 MB."""

import sys


class _NoPandas:
    """pyarrow looks for pandas once, when it makes its first array. It looks again if it is asked for a DataFrame."""

    _is_looking = False

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas" and self._is_looking:
            raise ImportError(name)
        # By then pyarrow has loaded, and this package has made no array.
        if name == "pyarrow.compute":
            self.have_it_look()

    def have_it_look(self) -> None:
        if "pandas" not in sys.modules:
            self._is_looking = True
            sys.modules["pyarrow"].array([0])
            self._is_looking = False


def spare_pandas() -> None:
    """It does not import pyarrow, which a process that only reports to Dagster never needs."""
    sys.meta_path.insert(0, finder := _NoPandas())
    if "pyarrow.compute" in sys.modules:
        finder.have_it_look()

"""Finds the Java that runs the embedded servers."""

import importlib.util
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from lakehouse_orchestration.project.errors import LakehouseError

MINIMUM_JAVA = 17
_INSTALL = f"install Java {MINIMUM_JAVA} or newer (apt install openjdk-17-jre-headless, brew install openjdk@17)"


@cache
def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home) / "bin") if home else None)
    if java is None:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise LakehouseError(f"No Java {where}: {_INSTALL}.")
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, check=False)
    found = re.search(r'version "(?:1\.)?(\d+)', answer.stderr)
    if found is None:
        raise LakehouseError(f"{java} does not run: {_INSTALL}.")
    if int(found[1]) < MINIMUM_JAVA:
        raise LakehouseError(f"{java} is Java {found[1]}: {_INSTALL}, or point JAVA_HOME at one.")
    return java


def spark_home() -> Path:
    """PySpark's own folder, found without the second that importing it takes."""
    spec = importlib.util.find_spec("pyspark")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent

"""Programs that pip does not have, installed from conda-forge for the campaign and the tests."""

import shutil
import subprocess

from filelock import FileLock

from lakehouse_orchestration.spark.java import cache_folder


def from_conda(package):
    prefix = cache_folder() / f"conda-{package.partition('=')[0]}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "installed").exists():
            assert shutil.which("micromamba"), f"install micromamba, which fetches {package}"
            create = ["micromamba", "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", package]
            subprocess.run(create, check=True)
            (prefix / "installed").touch()
    return prefix

"""Follows a page of the manual as a reader would: it saves each example that names its file, and runs each command."""

import contextlib
import os
import pathlib
import re
import shutil
import signal
import site
import subprocess
import sys

from ruamel.yaml import YAML

from folders import ROOT
from lake import wait_for, write_yaml

# In this order, since each goes on from the state that the one before leaves.
ON_THE_TUTORIALS_LAKE = [
    *("tutorial", "files", "quality", "changing-tables", "gold", "serving", "publishing", "recovery"),
    *("upkeep", "access", "erasure", "operations", "mirrors", "deployment"),
]
ON_THEIR_OWN = ["first-topic", "dagster"]
_UNTIL_STOPPED = "# runs until stopped"
_READY = re.compile("Following|Serving features|Serving dagster-webserver|Starting Spark Connect")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def copy_of_checkout(folder):
    left_out = shutil.ignore_patterns(".*", "lake", "lake-logs", "tests", "dist", "__pycache__")
    return shutil.copytree(ROOT, folder / "checkout", ignore=left_out)


def shell(script, folder, **environment):
    """Returns its standard output."""
    ended = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, f"{script}\n{ended.stdout}{ended.stderr}"
    return ended.stdout


class Reader:
    """It starts in a checkout, with an empty environment into which `pip install .` puts the built wheel."""

    def __init__(self, root):
        self.root, self.folder, venv = root, copy_of_checkout(root), root / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        # The dependencies are this environment's.
        next(venv.glob("lib/*/site-packages")).joinpath("dependencies.pth").write_text(site.getsitepackages()[0])
        for program in ("dg", "dbt", "dagster"):
            script = pathlib.Path(sys.prefix, "bin", program).read_text().partition("\n")[2]
            (venv / "bin" / program).write_text(f"#!{venv}/bin/python\n{script}")
            (venv / "bin" / program).chmod(0o755)
        self.variables = {"PATH": f"{venv}/bin:{sys.prefix}/bin:{os.environ['PATH']}", "PYTHONPATH": ""}

    def run(self, script):
        own = re.sub("(?m)^pip install", f"uv pip install -q --no-deps -p {self.root}/venv", script)
        *printed, folder = shell(f"{own}\necho\npwd", self.folder, **self.variables).splitlines()
        self.folder = pathlib.Path(folder)
        return "\n".join(printed)

    @contextlib.contextmanager
    def following(self, page, before_block=lambda script: None):
        """Yields what the page's commands printed, while those that run until stopped still run."""
        printed = []
        with contextlib.ExitStack() as running:
            for language, text in blocks(f"docs/{page}.md"):
                if language == "sh":
                    before_block(text)
                    script, _, lasting = text.rstrip().rpartition("\n") if _UNTIL_STOPPED in text else (text, "", "")
                    printed.append(self.run(script))
                    if lasting:
                        running.enter_context(self._in_background(lasting))
                elif named := re.match(r"(?:#|--) (\S+\.(?:yaml|sql|py))\n", text):
                    self._save(self.folder / named[1], text)
            yield "\n".join(printed)

    def _save(self, path, text):
        if path.suffix == ".yaml" and path.exists():
            write_yaml(path, (YAML(typ="safe").load(path) or {}) | YAML(typ="safe").load(text))
        else:
            path.write_text(text)

    @contextlib.contextmanager
    def _in_background(self, line):
        with (log := self.root / "background.log").open("w") as output:
            options = {"cwd": self.folder, "env": os.environ | self.variables, "stdout": output, "stderr": output}
            process = subprocess.Popen(["bash", "-c", f"exec {line}"], start_new_session=True, **options)
        try:
            wait_for(lambda: process.poll() is not None or _READY.search(log.read_text()))
            yield
            assert process.poll() is None, f"{line}\n{log.read_text()}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            # `dg dev` may not end by itself.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

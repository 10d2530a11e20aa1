"""Threads that enter a package with import cycles at different modules."""

import subprocess
import sys

import pytest

# Each module waits for the other to begin, which it can only if both are imported at once.
PACKAGE = {
    "__init__": "import threading\nboth_began = threading.Barrier(2)",
    "first": "import contextlib, cyclic\nwith contextlib.suppress(RuntimeError): cyclic.both_began.wait(0.5)\n"
    "from cyclic.second import NAME\nOTHER = 1",
    "second": "import contextlib, cyclic\nwith contextlib.suppress(RuntimeError): cyclic.both_began.wait(0.5)\n"
    "NAME = 1\nimport cyclic.first\nOTHER = 2",
}
PROGRAM = """
import importlib, sys
from concurrent.futures import ThreadPoolExecutor
import lakehouse_orchestration, cyclic

def load(name):
    {load}

with ThreadPoolExecutor(2) as threads:
    list(threads.map(load, ["cyclic.first", "cyclic.second"]))
print(cyclic.both_began.broken, cyclic.first.OTHER, cyclic.second.OTHER)
"""


@pytest.mark.parametrize("load", ["exec(f'import {name}')", "importlib.import_module(name)"])
def test_no_two_threads_make_a_first_import_at_once(tmp_path, load):
    (tmp_path / "cyclic").mkdir()
    for name, text in PACKAGE.items():
        (tmp_path / "cyclic" / f"{name}.py").write_text(text)
    program = [sys.executable, "-c", PROGRAM.format(load=load)]
    ran = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.stdout == "True 1 2\n", ran.stderr


def test_alembic_can_be_entered_by_several_threads():
    program = """
import importlib, sys
from concurrent.futures import ThreadPoolExecutor
import lakehouse_orchestration
sys.setswitchinterval(1e-5)
names = ["script", "script.revision", "runtime.migration", "config", "command", "operations.ops"]
with ThreadPoolExecutor(len(names)) as threads:
    print(len(list(threads.map(importlib.import_module, [f"alembic.{name}" for name in names]))))
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert ran.stdout == "6\n", ran.stderr


def test_a_module_may_wait_for_a_thread_that_imports(tmp_path):
    (tmp_path / "waiting.py").write_text(
        "import importlib, threading\n"
        "thread = threading.Thread(target=importlib.import_module, args=['xml.dom.minidom'])\n"
        "thread.start()\nthread.join()\n"
    )
    program = (
        "import sys; from lakehouse_orchestration.config import import_lock; import_lock._WAIT_SECONDS = 0.2\n"
        "import waiting; print('xml.dom.minidom' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True, timeout=60) == "True\n"

import contextlib
import os
import subprocess

import psutil

from chaos.waiting import when


@contextlib.contextmanager
def running(command, folder, ready, **environment):
    """A server, from when its log has the text `ready` until the block ends, which kills it and its children."""
    log = folder / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, env=os.environ | environment) as server,
    ):
        try:
            is_over = when(lambda: server.poll() is not None or ready in log.read_text(), 180)
            assert is_over and server.poll() is None, log.read_text()[-3000:]
            yield
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()

"""`lakehouse`, with a clock that is wrong by the number of seconds in the file that CHAOS_CLOCK names."""

import os
import pathlib
import threading
import time

import time_machine

from lakehouse_orchestration.cli.main import main


def follow(clock, file):
    error = 0.0
    while True:
        wanted = float(file.read_text())
        clock.shift(wanted - error)
        error = wanted
        time.sleep(0.1)


if __name__ == "__main__":
    clock = time_machine.travel(time.time(), tick=True).start()
    threading.Thread(target=follow, args=(clock, pathlib.Path(os.environ["CHAOS_CLOCK"])), daemon=True).start()
    main()

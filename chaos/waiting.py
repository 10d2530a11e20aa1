import time


def when(condition, seconds):
    """The condition's value as soon as it is true, or its last one when the time is up."""
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found

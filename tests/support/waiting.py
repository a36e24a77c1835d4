import time


def wait_until(condition, what, seconds=120, pause=0.05):
    """The first true value of `condition()`. The limit is generous: it ends a hang, and times nothing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value

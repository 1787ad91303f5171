"""Waiting for a condition."""

import time


def wait_until(condition, seconds=240, context=lambda: None):
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (result := condition()):
        assert time.monotonic() < deadline, context()
        time.sleep(pause := min(0.5, pause * 1.2))
    return result

"""Waiting for a condition."""

import time


def wait_until(condition, seconds=240, context=lambda: None, pause=None):
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, context()
        time.sleep(pause or min(0.5, 0.02 + waited / 10))
    return result

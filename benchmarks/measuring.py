"""Time and peak memory, each measured in a process of its own."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def megabytes(field: str, process: int | str = "self") -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) // 1024


def peak_megabytes(process: int | str = "self") -> int:
    """getrusage would count what the parent held before this process began."""
    return megabytes("VmHWM", process)


def apart(work: Callable[..., dict[str, Any] | None], *arguments: Any) -> dict[str, Any]:
    """Imports are not on the clock. What the work gives is added, and may replace `seconds`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, work, *arguments).result()


def _measure(work: Callable[..., dict[str, Any] | None], *arguments: Any) -> dict[str, Any]:
    started = time.perf_counter()
    found = work(*arguments) or {}
    return {"seconds": round(time.perf_counter() - started, 2), "peak_mb": peak_megabytes(), **found}

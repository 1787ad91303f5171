"""Time and peak memory, each measured in a separate process."""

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
    """getrusage would count the parent's memory from before this process started."""
    return megabytes("VmHWM", process)


def measure(work: Callable[..., dict[str, Any] | None], *arguments: Any) -> dict[str, Any]:
    """Imports are not timed. The dict that `work` returns is merged in, and may override `seconds`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, work, *arguments).result()


def _measure(work: Callable[..., dict[str, Any] | None], *arguments: Any) -> dict[str, Any]:
    started = time.perf_counter()
    results = work(*arguments) or {}
    return {"seconds": round(time.perf_counter() - started, 2), "peak_mb": peak_megabytes(), **results}

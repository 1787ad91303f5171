"""The one Spark session of a process. Starting it takes seconds, so it lasts until the process ends."""

import atexit
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from py4j.protocol import Py4JError
from pydantic import ByteSize, TypeAdapter
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from coclick.errors import CoclickError, Unavailable
from coclick.settings import Settings
from coclick.utils import resources
from coclick.utils.scratch import scratch_folder

# The tables depend on these, so they override `spark.conf` and the cluster's defaults.
REQUIRED = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.lateralColumnAlias.enableImplicitResolution": "true",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.writeLegacyFormat": "false",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.variable.substitute": "false",
}
DEFAULTS = {"spark.app.name": "coclick", "spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
# The rest is for the JVM's own memory, and for Python's.
HEAP_SHARE = 0.6
CONNECT_PORT = 15002
NOT_SHARED = "Spark's driver and every executor must have the home at the same path, with write access"


class _Session:
    def __init__(self) -> None:
        self.cleanup = ExitStack()
        self.started_with: object = None
        atexit.register(self.close)

    def get(self, settings: Settings) -> SparkSession:
        # The scratch folder may have been deleted with its home.
        if self.started_with != settings.spark or not self.scratch.exists():
            self.close()
            self.scratch: Path = self.cleanup.enter_context(scratch_folder(settings.home))
            self.spark = _start(settings, self.scratch)
            self.cleanup.callback(self.spark.stop)
            self.started_with = settings.spark
        return self.spark

    def close(self) -> None:
        self.started_with = None
        self.cleanup.close()


_session = _Session()


@contextmanager
def spark_session(settings: Settings) -> Iterator[SparkSession]:
    """Any Spark failure is raised as a CoclickError that names its root cause."""
    try:
        spark = _session.get(settings)
        for name, value in {**REQUIRED, "spark.sql.session.timeZone": settings.timezone.key}.items():
            spark.conf.set(name, value)
        yield spark
    except (PySparkException, Py4JError) as error:
        raise _as_coclick_error(error) from error


def _start(settings: Settings, scratch: Path) -> SparkSession:
    master, builder = settings.spark.master.get_secret_value(), SparkSession.Builder()
    if settings.spark.is_connect:
        _require_listener(master)
        return builder.remote(master).config(map=dict(settings.spark.conf)).create()
    memory = TypeAdapter(ByteSize).validate_python(settings.memory or resources.memory_bytes() // 2)
    logging = Path(__file__).with_name("log4j2.properties").as_uri()
    defaults = DEFAULTS | {
        "spark.driver.memory": f"{max(512, int(memory * HEAP_SHARE) >> 20)}m",
        "spark.driver.defaultJavaOptions": f"-Dlog4j2.configurationFile={logging}",
        "spark.sql.warehouse.dir": (scratch / "warehouse").as_uri(),
    }
    if settings.spark.is_on_this_machine:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults |= {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    if master.startswith("local") and "," not in str(scratch):  # Spark reads a list of folders
        defaults["spark.local.dir"] = str(scratch)
    return builder.master(master).config(map={**defaults, **settings.spark.conf}).getOrCreate()


def _require_listener(master: str) -> None:
    """Fail fast, since the client would retry silently for ten minutes."""
    url = urlsplit(master)
    try:
        socket.create_connection((url.hostname, url.port or CONNECT_PORT), timeout=10).close()
    except (OSError, ValueError) as error:
        raise Unavailable(f"Spark Connect at {url.hostname} cannot be reached ({error}). Check spark.master.") from None


def _as_coclick_error(error: Exception) -> CoclickError:
    text = str(error).strip()
    # The last exception in a trace, Java's or Python's, is the cause of the rest.
    causes = re.findall(r"^(?:Caused by: |: |(?=[\w.]+(?:Error|Exception): ))(.+)", text, re.MULTILINE)
    cause = (causes[-1] if causes else text.partition("\n")[0]).rstrip(".")[:600]
    if "JAVA_GATEWAY_EXITED" in text:
        return CoclickError("Spark did not start. It needs Java 17 or newer, on PATH or at JAVA_HOME.")
    if "PATH_NOT_FOUND" in text or "FILE_NOT_EXIST" in text:
        return CoclickError(f"Spark cannot read the lake ({cause}). {NOT_SHARED}.")
    if "ModuleNotFoundError" in text:
        return CoclickError("Spark's executors lack Coclick. Install it there, and name that Python in PYSPARK_PYTHON.")
    if "OutOfMemory" in text:
        return CoclickError(f"{cause}. Raise the `memory` setting, or spark.executor.memory on a cluster.")
    return Unavailable(f"Spark failed: {cause}.")

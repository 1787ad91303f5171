"""The Spark engine. Import it only where `engine = "spark"`: PySpark is an extra."""

from importlib.util import find_spec

from coclick.errors import CoclickError

if not find_spec("pyspark"):
    raise CoclickError('engine = "spark" needs PySpark: pip install ".[spark]".')

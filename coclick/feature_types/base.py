from abc import ABC, abstractmethod
from typing import Any, ClassVar


class FeatureType(ABC):
    sql_type: ClassVar[str]

    @abstractmethod
    def parse(self, cell: str, decimal_mark: str) -> str:
        """SQL for the value of a log's cell, or NULL. It may use the macros of sql/ingest/parsers.sql."""

    @abstractmethod
    def coerce(self, value: Any) -> Any:
        """A request's value as parse() would have stored it. Raises ValueError with what was expected."""

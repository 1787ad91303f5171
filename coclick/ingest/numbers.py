"""Which columns hold numbers, and whether a point or a comma marks their decimals."""

from dataclasses import dataclass

from coclick.ingest.files import LogFile
from coclick.progress import counted, log
from coclick.storage.engine import Engine, query_text


@dataclass(frozen=True)
class Survey:
    """What one column holds: a row of sql/ingest/survey.sql."""

    name: str
    numbers: int
    words: int
    word: str | None
    padded: bool
    decimal_points: bool
    decimal_commas: bool
    doubtful_point: str | None
    doubtful_comma: str | None

    def decimal_mark(self, file: LogFile, stated: str | None) -> str:
        """The mark that settles what 1,234 or 1.234 is: the one stated, else the one that other cells show."""
        if self.words and self.word:
            cells = counted(self.words, "cell")
            log.warning("%s: %s has no number in %s, such as %r", file.name, self.name, cells, self.word[:50])
        if stated:
            return stated
        if self.decimal_points != self.decimal_commas:
            return "." if self.decimal_points else ","
        if doubtful := self.doubtful_comma or (self.decimal_commas and self.doubtful_point):
            raise file.unreadable(
                f"the mark in {self.name} = {doubtful} could be for decimals or thousands",
                f'Set logs.{file.log}.decimal_mark to "." or ","',
            )
        return "."


def survey(engine: Engine, cells: str) -> list[Survey]:
    """Describe each column of a query that gives a `name` and a `value` for every cell."""
    engine.run(f"CREATE OR REPLACE TEMP VIEW surveyed AS {cells}")
    return [Survey(*row) for row in engine.rows(query_text("ingest/survey"))]

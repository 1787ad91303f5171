"""The online store and the servers."""

from coclick.settings.learning import ModelName
from coclick.settings.section import Section


class Serving(Section):
    model: ModelName | None = None

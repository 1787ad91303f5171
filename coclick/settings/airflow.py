"""When and how the DAGs run."""

from pydantic import Field

from coclick.settings.section import Section


class Airflow(Section):
    retries: int = Field(2, ge=0)

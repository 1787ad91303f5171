"""What a day's logs and features must meet to pass."""

from pydantic import ConfigDict, Field

from coclick.settings.section import Section, Share


class Expectation(Section):
    """A Great Expectations expectation, applied to the rows of a query. Any other keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    expect: str
    query: str = "FROM profile"


class Checks(Section):
    max_quarantined: Share = 0.05
    min_volume: Share = 0.25
    min_joined: Share = 0.2
    min_filled: Share = 0.25
    max_ctr_change: float = Field(3, gt=1)
    min_attributed: Share = 0.7
    max_shared_requests: Share = 0.01
    min_unrepeated: Share = 0.6
    logs: list[Expectation] = []

    min_coverage: Share = 0.5
    max_churn: Share = 0.5
    features: list[Expectation] = []

    stale_hours: float = Field(36, gt=0)
    stale_model_days: float = Field(7, ge=0)
    max_quality_fall: Share = 0.02
    max_parity_difference: Share = 0.25

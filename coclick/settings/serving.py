"""The online store and the servers."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, FiniteFloat, SecretStr, model_validator

from coclick.settings.learning import TrainedModels
from coclick.settings.section import Section, Share


def _store_url(secret: SecretStr) -> SecretStr:
    try:
        url = urlsplit(secret.get_secret_value())
        hosts = [urlsplit(f"//{host}") for host in url.netloc.rpartition("@")[2].split(",")]
        if url.scheme and all(host.hostname and host.port != 0 for host in hosts):
            return secret
    except ValueError:
        pass
    raise ValueError("write it as redis://:PASSWORD@HOST:PORT/DB or rediss://..., with the password percent-encoded")


StoreUrl = Annotated[SecretStr, AfterValidator(_store_url)]


class AbTest(Section):
    name: Annotated[str, Field(min_length=1)]
    control: str
    treatment: str
    share: float = Field(0.5, gt=0, lt=1)

    @model_validator(mode="after")
    def _has_two_models(self) -> Self:
        if self.control == self.treatment:
            raise ValueError("control and treatment must be different models")
        return self


class Serving(Section):
    model: str | None = None
    shadow: TrainedModels = []
    shadow_per_second: float = Field(1, gt=0)
    objective: dict[str, FiniteFloat] = {}
    token: Annotated[SecretStr, Field(min_length=16)] | None = None
    parity_sample: Share = 0.01
    ab: AbTest | None = None
    on_store_failure: Literal["error", "anonymous"] = "error"
    store_timeout_seconds: float = Field(0.5, gt=0)

    @property
    def answering(self) -> dict[str, str]:
        """The models that are named to answer requests, by setting."""
        arms = {"ab.control": self.ab.control, "ab.treatment": self.ab.treatment} if self.ab else {}
        return ({"model": self.model} if self.model else {}) | arms

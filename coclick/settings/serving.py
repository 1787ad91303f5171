"""The online store and the servers."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, FiniteFloat, SecretStr, model_validator

from coclick.settings.learning import ModelName
from coclick.settings.section import Section, Share


def _store_url(secret: SecretStr) -> SecretStr:
    try:
        url = urlsplit(secret.get_secret_value())
        if url.scheme and url.hostname and url.port != 0:
            return secret
    except ValueError:
        pass
    raise ValueError("write it as redis://:PASSWORD@HOST:PORT/DB or rediss://..., with the password percent-encoded")


StoreUrl = Annotated[SecretStr, AfterValidator(_store_url)]


class AbTest(Section):
    name: Annotated[str, Field(min_length=1)]
    control: ModelName
    treatment: ModelName
    share: float = Field(0.5, gt=0, lt=1)

    @model_validator(mode="after")
    def _has_two_models(self) -> Self:
        if self.control == self.treatment:
            raise ValueError("control and treatment must be different models")
        return self


class Serving(Section):
    model: ModelName | None = None
    objective: dict[str, FiniteFloat] = {}
    token: Annotated[SecretStr, Field(min_length=16)] | None = None
    parity_sample: Share = 0.01
    ab: AbTest | None = None
    on_store_failure: Literal["error", "anonymous"] = "error"
    store_timeout_seconds: float = Field(0.5, gt=0)

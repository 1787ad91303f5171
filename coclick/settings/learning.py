"""The models, their training and the gate."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt

from coclick.model_inputs import ITEM_CTR, MODEL_INPUTS, ONLINE_MODELS
from coclick.settings.section import Section


def _known_model(name: str) -> str:
    if name not in (*ONLINE_MODELS, ITEM_CTR):
        problem = f"{name} is for experiments only" if name in MODEL_INPUTS else f"there is no model {name!r}"
        raise ValueError(f"{problem}; choose from {', '.join(ONLINE_MODELS)}, {ITEM_CTR}")
    return name


def _trainable_models(names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name != ITEM_CTR]


ModelName = Annotated[str, AfterValidator(_known_model)]
HashedRows = Annotated[int | None, Field(gt=0, le=10**9)]


class Network(Section):
    width: PositiveInt = 32
    hashed_items: HashedRows = None
    hashed_users: HashedRows = None
    layers: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    attention: PositiveInt = 32
    dropout: float = Field(0, ge=0, lt=1)
    position: bool = True
    depth: int = Field(2, ge=0, le=3)
    neighbors: PositiveInt = 20
    co_clicks: bool = True
    k1: PositiveInt = 3
    k2: PositiveInt = 10
    without: Literal["explicit", "implicit", "aiau"] | None = None

    @property
    def hashed(self) -> dict[str, int]:
        return {field: rows for field, rows in {"item": self.hashed_items, "user": self.hashed_users}.items() if rows}


class Training(Section):
    models: Annotated[list[ModelName], AfterValidator(_trainable_models)] = ["gin", "dcin"]
    device: Literal["auto", "cpu", "cuda"] = "auto"
    seed: int = Field(0, ge=0)
    days: PositiveInt = 30
    epochs: PositiveInt = 4
    batch_rows: PositiveInt | None = None
    cuda_graphs: bool = True
    learning_rate: float = Field(0.002, gt=0)
    embedding_learning_rate: float = Field(0.03, gt=0)
    min_count: PositiveInt = 2
    evict_days: PositiveInt = 60
    negatives: float = Field(1, gt=0, le=1)
    checkpoint_minutes: float = Field(5, ge=0)
    full_every_days: PositiveInt | None = 30
    launcher: list[str] = []
    network: Network = Network()


class Gate(Section):
    holdout: float = Field(0.1, gt=0, le=1)
    margin: float = Field(0.005, ge=0)
    ranking_margin: float = Field(0.005, ge=0)
    calibration: float = Field(0.1, ge=0)

"""The models, their training and the gate."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt

from coclick.dags.options import DEFAULT_MODELS
from coclick.model_inputs import ITEM_CTR, MODEL_INPUTS
from coclick.settings.section import Name, Section


def _known_model(name: str) -> str:
    if name not in MODEL_INPUTS:
        raise ValueError(f"there is no model {name!r}; choose from {', '.join(MODEL_INPUTS)}")
    return name


def _free_name(name: str) -> str:
    if name in (*MODEL_INPUTS, ITEM_CTR):
        raise ValueError(f"{name} is a model's name; give the variant another")
    return name


def _trainable_models(names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name != ITEM_CTR]


# A list of models or variants. Settings checks that they exist.
TrainedModels = Annotated[list[str], AfterValidator(_trainable_models)]
# What Coclick adds to the papers' networks.
Addition = Literal["co_clicks", "graph_vectors", "comparisons", "products"]
HashedRows = Annotated[int | None, Field(gt=0, le=10**9)]


class Network(Section):
    width: PositiveInt = 32
    hashed_items: HashedRows = None
    hashed_users: HashedRows = None
    layers: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    attention: PositiveInt = 32
    dropout: float = Field(0, ge=0, lt=1)
    position: bool = True
    depth: int | None = Field(None, ge=0, le=3)
    neighbors: PositiveInt = 20
    co_clicks: bool = True
    graph_vectors: bool = True
    comparisons: bool = True
    products: bool = True
    paper: bool = False
    k1: PositiveInt = 3
    k2: PositiveInt = 10
    without: Literal["explicit", "implicit", "aiau"] | None = None

    @property
    def hops(self) -> int:
        """Graph vectors reach two hops without training, and learning the second one then gains nothing."""
        return self.depth if self.depth is not None else 1 if self.adds("graph_vectors") else 2

    def adds(self, addition: Addition) -> bool:
        return getattr(self, addition) and not self.paper

    @property
    def hashed(self) -> dict[str, int]:
        return {field: rows for field, rows in {"item": self.hashed_items, "user": self.hashed_users}.items() if rows}


class Trees(Section):
    rounds: int = Field(1000, ge=1, le=10_000)
    leaves: int = Field(15, ge=2, le=256)
    min_rows: PositiveInt = 200
    shrinkage: float = Field(0.05, gt=0, le=1)


class Hyperparameters(Section):
    seed: int = Field(0, ge=0)
    epochs: PositiveInt = 4
    reset_ids: bool = True
    batch_rows: PositiveInt | None = None
    learning_rate: float = Field(0.002, gt=0)
    embedding_learning_rate: float = Field(0.03, gt=0)
    min_count: PositiveInt = 2
    negatives: float = Field(1, gt=0, le=1)
    network: Network = Network()
    trees: Trees = Trees()


class Variant(Hyperparameters):
    """A model with settings of its own. Those that it leaves out are [training]'s."""

    model: Annotated[str, AfterValidator(_known_model)]

    @property
    def changes(self) -> dict[str, Any]:
        return self.model_dump(exclude={"model"}, exclude_unset=True)


class Training(Hyperparameters):
    models: TrainedModels = DEFAULT_MODELS
    variants: dict[Annotated[Name, AfterValidator(_free_name)], Variant] = {}
    device: Literal["auto", "cpu", "cuda"] = "auto"
    days: PositiveInt = 30
    cuda_graphs: bool = True
    evict_days: PositiveInt = 60
    checkpoint_minutes: float = Field(5, ge=0)
    full_every_days: PositiveInt | None = 30
    launcher: list[str] = []

    def variant(self, name: str) -> Variant:
        """A model is a variant with no changes."""
        return self.variants.get(name) or Variant(model=name)

    def changed_by(self, variant: Variant) -> Self:
        return _merged(self, variant.changes | {"variants": {}})


def _merged[S: Section](section: S, changes: dict[str, Any]) -> S:
    nested = {
        name: _merged(old, changes[name]) for name, old in section if name in changes and isinstance(old, Section)
    }
    return section.model_copy(update=changes | nested)


class Gate(Section):
    holdout: float = Field(0.1, gt=0, le=1)
    margin: float = Field(0.005, ge=0)
    ranking_margin: float = Field(0.005, ge=0)
    calibration: float = Field(0.1, ge=0)

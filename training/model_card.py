"""model.json: what a saved model is, and what it learned from. It is written last, so it marks a folder as complete."""

import json
from datetime import date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from coclick.errors import CoclickError
from coclick.settings.learning import Training
from coclick.settings.tables import Features
from coclick.spec.features import Feature, OutcomeSpec
from coclick.utils.checksums import is_readable
from coclick.utils.files import write_file

CARD, WEIGHTS, VOCABULARY = "model.json", "weights.safetensors", "vocabulary.json"
MODEL_FILES = CARD, VOCABULARY, WEIGHTS
# A warm start reads the first. The second is there only until training ends.
OPTIMIZER_FILE, CHECKPOINT = "optimiser.safetensors", "checkpoint.safetensors"
# An exported model also has these. Only one that reads the graph has the second, and the last is written last.
ONNX_FILES = ITEMS_GRAPH, DIFFUSION_GRAPH, MODEL_GRAPH = "items.onnx", "diffusion.onnx", "model.onnx"
# Increment this, and add a migration, whenever older saved models would no longer load.
MODEL_FORMAT = 2


def is_model_readable(folder: Path) -> bool:
    return all(is_readable(folder / name) for name in MODEL_FILES)


class ModelCard(BaseModel):
    format: int = MODEL_FORMAT
    name: str
    training: Training
    features: Features
    # The declared features that it reads, and the outcomes that it predicts besides the click.
    inputs: list[Feature] = []
    outcomes: list[OutcomeSpec] = []
    timezone: ZoneInfo = ZoneInfo("UTC")
    days: list[date]
    # The watermark: no page from this time on was used for training or validation.
    seen_until: datetime
    outcomes_seen_until: dict[str, datetime] = {}  # likewise for each outcome's labels
    has_candidates: bool
    # The position that ranking scores are for: the top of a page, however the logs number it.
    reference_position: int
    # The last day of the full training that it descends from by warm starts.
    fresh_on: date
    warm_started: bool = False
    # The loss before any epoch, then after each.
    validation_losses: list[float | None] = []
    kept_epoch: int = 0
    rows: int = 0
    replayed_rows: int = 0  # older rows that a warm start trained on again, not counted in `rows`
    seconds: float = 0
    device: str = "cpu"

    def save(self, folder: Path) -> None:
        write_file(folder / CARD, self.model_dump_json(indent=2).encode())

    @classmethod
    def load(cls, folder: Path) -> ModelCard:
        if not (folder / CARD).is_file():
            raise CoclickError(f"{folder} is not a saved model: it has no {CARD}.")
        saved = json.loads((folder / CARD).read_bytes())
        if saved["format"] > MODEL_FORMAT:
            raise CoclickError(f"The model in {folder} was saved by a newer Coclick. Upgrade Coclick.")
        if saved["format"] == 1:  # its network had none of these
            saved["training"]["network"] |= dict.fromkeys(["graph_vectors", "comparisons", "products"], False)
        return cls.model_validate(saved | {"format": MODEL_FORMAT})

"""How well models ranked a day that they had not learned: overall, by surface, and for new users and items."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from coclick.model_inputs import ITEM_CTR
from coclick.training.data.samples import SampleFolder
from coclick.training.evaluation.holdout import Holdout
from coclick.training.evaluation.metrics import MIN_UNITS, difference, ranking_metric, reliable, summaries
from coclick.training.model import Model
from coclick.utils.arrow import as_array

MAX_SURFACES = 8  # of each field


def measure_quality(folder: SampleFolder, models: dict[str, Path], answering: str) -> dict[str, Any]:
    """Every model's figures on the holdout, and the answering one's on each slice."""
    holdout = Holdout(folder)
    scores = {name: holdout.scores(Model.load(path)) for name, path in models.items()} | {ITEM_CTR: holdout.item_ctr()}
    slices = {name: holdout.slices[name] for name in ("new users", "new items")} | _surfaces(holdout)
    holdout.slices |= slices

    overall = {name: reliable(holdout.outcomes, holdout.measure(each)) for name, each in scores.items()}
    by_slice = {
        name: [holdout.measure(scores[model], name) for model in (answering, ITEM_CTR)]
        for name in slices
        if slices[name].any()
    }
    return {
        **holdout.describe(),
        "answering": answering,
        "ranking_metric": ranking_metric(overall[ITEM_CTR]),
        "models": {name: summaries(measured) for name, measured in overall.items()},
        "gains": {name: summaries(difference(overall[name], overall[ITEM_CTR])) for name in models},
        "slices": {
            name: {
                "rows": int(slices[name].sum()),
                "model": summaries(ours),
                ITEM_CTR: summaries(theirs),
                "gain": summaries(difference(ours, theirs)),
            }
            for name, (ours, theirs) in by_slice.items()
        },
    }


def _surfaces(holdout: Holdout) -> dict[str, np.ndarray]:
    """The commonest values of each categorical request field. One that few users have may identify them."""
    folder, outcomes, surfaces = holdout.folder, holdout.outcomes, {}
    for field in folder.manifest.inputs:
        if field.is_field and (field.entity, field.type) == ("request", "categorical"):
            tables = [chunk.read([field.column]) for chunk in folder.chunks(folder.manifest.split.holdout)]
            pages = pa.concat_tables(tables, promote_options="default")
            if field.column not in pages.column_names:  # declared since the day was built
                continue
            values = as_array(pages[field.column]).dictionary_encode()
            codes = values.indices.fill_null(-1).to_numpy()[outcomes.pages]
            for code in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:MAX_SURFACES].tolist():
                if len(np.unique(outcomes.users[codes == code])) >= MIN_UNITS:
                    surfaces[f"{field.name} = {values.dictionary[code].as_py()}"] = codes == code
    return surfaces

"""Models of the default size for a random home. Random weights cost the same to serve as trained ones."""

import numpy as np

from benchmarks.serving.features import DAY, USERS
from coclick.release.item_file import read_items
from coclick.release.manager import manage_releases
from coclick.release.manifest import LiveModel, items_file, live_release, model_folder
from coclick.settings import Settings
from coclick.training.data.vocabulary import FieldValues, Vocabulary
from coclick.training.export import export_model
from coclick.training.model import Model
from coclick.training.model_card import ModelCard
from coclick.utils.arrow import Index, as_array


def release_with_models(settings: Settings) -> None:
    release = live_release(settings)
    values = {
        "item": as_array(read_items(items_file(settings, release.generation))["item_id"]),
        "user": [f"user-{number:07}" for number in range(USERS)],
        "term": ["red", "shoes", *(f"term{number}" for number in range(50_000))],
        "item_categories/brand": [f"brand-{number}" for number in range(500)],
        "item_categories/category": [f"category-{number}" for number in range(40)],
        "user_categories/plan": [f"plan-{number}" for number in range(3)],
    }
    fields = {name: FieldValues(Index(ids), np.zeros(len(ids), np.int64)) for name, ids in values.items()}
    edges = {name: np.linspace(5, 95, 15).tolist() for name in ("item_numbers/price", "user_numbers/age")}
    card_fields = {"days": [DAY], "fresh_on": DAY, "seen_until": settings.end_of(DAY), "reference_position": 1}
    for name in ("gin", "dcin"):
        card = ModelCard(
            name=name, training=settings.training, features=settings.features, has_candidates=True, **card_fields
        )
        model_folder(settings, name).mkdir(parents=True)
        Model(card, Vocabulary(fields, edges)).save(model_folder(settings, name))
        export_model(model_folder(settings, name))
    with manage_releases(settings) as releases:
        releases.promote({name: LiveModel(id=name, log_loss=1) for name in ("gin", "dcin")})

"""The models, and what each reads beyond the query, the user, the item and the click history.

Settings and the Feast definitions need this without importing torch. The networks are in training/models/.
"""

MODEL_INPUTS: dict[str, set[str]] = {
    "dnn": set(),
    "nfm": set(),
    "din": set(),
    "dien": set(),
    "dsin": set(),
    "dfn": {"earlier_pages"},
    "cim": {"candidates"},
    "racp": {"earlier_pages"},
    "gin": {"neighbors"},
    "dcin": {"context", "candidates"},
    "gdcin": {"neighbors", "context", "candidates"},
    "lightgbm": {"neighbors", "context", "candidates"},
}

# Every other model is a neural network.
LIGHTGBM = "lightgbm"
NETWORKS = [name for name in MODEL_INPUTS if name != LIGHTGBM]

# Each item's smoothed CTR needs no training. Every release has it, as the fallback when no model is live.
ITEM_CTR = "item_ctr"

# A user's earlier pages are not in the online store, so the models that read them are for experiments only.
ONLINE_MODELS = [name for name, inputs in MODEL_INPUTS.items() if "earlier_pages" not in inputs]

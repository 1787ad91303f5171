"""The models, and what each reads beyond the query, the user, the item and the click history.

Settings and the Feast definitions need this without importing torch. The networks are in training/models/.
"""

MODEL_INPUTS: dict[str, frozenset[str]] = {
    "gin": frozenset({"neighbors"}),
    "dcin": frozenset({"context", "candidates"}),
}

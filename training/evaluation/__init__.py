"""Evaluating trained models: the holdout, its metrics, the gate, studies and explanations."""

"""Daily retraining: exporting samples, choosing a warm or cold start, and promoting what passes the gate."""

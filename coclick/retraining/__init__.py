"""Daily retraining: exporting samples, choosing a warm or a fresh start, and promoting what passes the gate."""

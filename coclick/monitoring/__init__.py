"""How a home is doing: its status and health, the parity of served features, A/B tests and alerts."""

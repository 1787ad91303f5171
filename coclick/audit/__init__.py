"""What servers did, held against the lake: the parity of sampled lookups, and the lift of A/B tests."""

"""Monitoring: status, health checks, online/offline feature parity, A/B tests and alerts."""

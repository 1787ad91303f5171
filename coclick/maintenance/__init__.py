"""Looking after stored data: retention, backups, taking over a store, and deleting users."""

"""Maintenance of stored data: retention, backups, ownership transfer and user deletion."""

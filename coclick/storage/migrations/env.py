"""Alembic's entry point. The ledger hands it an open connection, and the name of its version table."""

from alembic import context

context.configure(**context.config.attributes, render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()

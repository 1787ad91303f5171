"""Alembic's entry point. The ledger hands it an open connection, the name of its version table, and the home."""

from alembic import context

given = context.config.attributes
context.configure(connection=given["connection"], version_table=given["version_table"], render_as_batch=True)
with context.begin_transaction():
    context.run_migrations()

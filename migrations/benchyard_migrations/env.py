"""Runs the revisions on the connection, and in the transaction, that the server hands over."""

from alembic import context

attributes = context.config.attributes
context.configure(connection=attributes["connection"], transactional_ddl=True, **attributes.get("options", {}))
with context.begin_transaction():
    context.run_migrations()

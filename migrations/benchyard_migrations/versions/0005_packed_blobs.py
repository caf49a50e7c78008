"""PostgreSQL stores blobs as they come.

It would try to compress them, which took a tenth of an upload's time. Samples and documents are compressed already.
Columns may shrink, but are a small part of a run, and every comparison reads them. Stored rows stay as they are.
"""

from alembic import op

revision = "0005_packed_blobs"
down_revision = "0004_notify"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        for table in ("samples", "documents", "run_columns"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN content SET STORAGE EXTERNAL")

"""Administration of the database: backup, restore, move, check, delete and prune."""

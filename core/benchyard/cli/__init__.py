"""The `benchyard` command, and what all three commands share."""

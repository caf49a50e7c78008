"""The machine: its cards, its locks and the processes started on it."""

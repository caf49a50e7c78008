"""Statistics as pure functions over NumPy arrays, all states at once."""

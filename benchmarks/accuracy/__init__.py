"""Measures how often verdicts are right, on recorded runs whose real changes are known."""

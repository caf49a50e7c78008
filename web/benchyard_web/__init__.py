"""Turns wire records into pages."""

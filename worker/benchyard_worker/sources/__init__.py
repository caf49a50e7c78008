"""Commits of a suite's repository, checked out and built."""

"""Pairs the states of two sides, judges them and sums them up. The server and the command share it."""

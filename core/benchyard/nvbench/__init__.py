"""Reads the JSON files and sample sidecars that NVBench writes."""

"""Series over time: their steps, and the findings that people triage."""

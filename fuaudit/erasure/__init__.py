"""Serving an erasure request in a run or a recording, and purging what is left of it."""

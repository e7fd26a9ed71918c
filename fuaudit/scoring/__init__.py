"""Scoring models on records, to fill a score table. All that needs a model happens here."""

"""Rounds, their history and the run folder."""

"""Architectures, checkpoints and per-record scores."""

"""Detecting how an external model is built and how its records are preprocessed."""

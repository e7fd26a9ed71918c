"""A run's or a recording's folder: its training, its ledger of requests and its data."""

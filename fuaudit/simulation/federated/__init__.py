"""Rounds of federated training, and their history."""

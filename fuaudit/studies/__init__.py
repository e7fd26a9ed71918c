"""Experiments on a run: methods side by side, and VeriFi's marking."""

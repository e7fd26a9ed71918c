"""Rebuilding records from an update. Only `scoring` ever sees the true ones."""

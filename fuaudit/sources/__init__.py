"""Where a pair comes from, and the score tables that it gives."""

"""A result, rendered for a reader."""

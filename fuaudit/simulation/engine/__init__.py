"""The only training loop. It trains many models at once."""

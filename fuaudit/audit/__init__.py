"""Plans shadows, runs attacks, computes intervals and gives the verdict."""

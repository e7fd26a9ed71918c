"""From a score table to a verdict. Nothing here imports PyTorch or trains a model."""

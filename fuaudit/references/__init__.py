"""Shadow models, which show how a record scores in a model that never trained on it."""

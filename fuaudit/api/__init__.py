"""The commands as Python functions. Each imports its work when called, so `--help` is quick."""

"""The command line: each Python function's options as flags, and its result printed."""

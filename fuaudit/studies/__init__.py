"""Experiments on a deletion: methods side by side, markers, defenses and local audits."""

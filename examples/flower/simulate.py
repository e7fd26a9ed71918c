"""Shares out the bundled MNIST sample in the current folder, and runs `apps.py` on it."""

import os

import numpy as np

from fuaudit.data.bundled import SAMPLES
from fuaudit.simulation.engine.ray_workers import keeping_to_this_machine

# Flower and Ray read their switches when they are imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
with keeping_to_this_machine():
    from apps import CLIENTS, client, server
    from flwr.simulation import run_simulation

    sizes = {f"site-{number}": 300 + 25 * number for number in range(CLIENTS)}
    sizes |= {"server": 1000, "spare": 9000}
    with np.load(SAMPLES["mnist"].path) as sample:
        parts = (np.split(sample[key], np.cumsum([*sizes.values()])) for key in "xy")
        for name, x, y in zip(sizes, *parts, strict=False):
            np.savez(f"{name}.npz", x=x, y=y)
    backend = {
        "init_args": {"address": "local"},
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
    }
    run_simulation(server, client, CLIENTS, backend_config=backend)

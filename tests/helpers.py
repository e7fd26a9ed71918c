from contextlib import suppress

import numpy as np
import pandas as pd
import torch

from fuaudit.data.bundled import SAMPLES
from fuaudit.data.records import Records
from fuaudit.models.architecture import Architecture
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.loading import weights_for
from fuaudit.models.specs import for_checkpoint
from fuaudit.simulation.engine.engine import Engine


def toy_engine(build, device="cpu"):
    """An engine on 240 learnable 6 by 6 images of three classes."""
    rng = torch.Generator().manual_seed(0)
    x = torch.randn(240, 1, 6, 6, generator=rng)
    y = (x.flatten(1) @ torch.randn(36, 3, generator=rng)).argmax(1)
    return Engine(Architecture("toy", build), Records(x, y), torch.device(device))


def assert_same(first, second, atol=2e-5):
    assert first.keys() == second.keys()
    for name in first:
        torch.testing.assert_close(first[name].cpu(), second[name].cpu(), atol=atol, rtol=0)


def distance(first, second):
    return sum((first[name] - second[name]).float().square().sum() for name in first).sqrt().item()


def figures(result):
    checks = result.checks.values()
    return [figure for check in checks for figure in (check.value, check.low, check.high)]


def people(count=400):
    """Census records with an id, at four sites. Only the eastern one has a lighthouse keeper."""
    table = pd.read_csv(SAMPLES["adult"].path)[["age", "occupation", "sex", "income"]][:count]
    sites = np.resize(["east", "north", "south", "west"], count)
    table.loc[[0, 4, 8], "occupation"] = "Lighthouse-keeper"
    return table.assign(site=sites, id=[f"{n:05}" for n in range(count)])


def reproduces(model, x, spec=None, unnamed=False):
    """Whether one of the architectures for the model's weights computes what it does."""
    model.train()(x)
    state = model.eval().state_dict()
    checkpoint = read_checkpoint(
        {f"arr_{i}": t for i, t in enumerate(state.values())} if unnamed else state
    )
    for architecture in for_checkpoint(spec, checkpoint):
        rebuilt = architecture.seeded(0).eval()
        rebuilt.load_state_dict(weights_for(architecture, checkpoint))
        with suppress(RuntimeError):  # Its pooling does not suit the size.
            if torch.allclose(rebuilt(x)[:, -model(x).shape[1] :], model(x), rtol=1e-4, atol=1e-6):
                return True
    return False

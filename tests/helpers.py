import torch

from fuaudit.data.records import Records
from fuaudit.engine.engine import Engine
from fuaudit.models.architecture import Architecture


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
    return [own for check in result.checks.values() for own in (check.value, check.low, check.high)]

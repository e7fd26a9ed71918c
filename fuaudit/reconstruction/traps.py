"""Weights that a dishonest server can send, so that a client's update gives its records away."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, one_hot

from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State
from fuaudit.reconstruction.layer import FirstLayer, NotApplicable

DEVIATION = 0.5
TUNING_BATCHES = 5
KNOTS = 33
SMALLEST_BATCH = 10
"""A trap tuned for a smaller batch catches no more records."""


class Trapper:
    """`shadow` are the server's own records, and `batch` how many the client will train on."""

    def __init__(
        self, architecture: Architecture, state: State, shadow: Tensor, batch: int, seed: int
    ) -> None:
        self.shadow, self.batch = shadow, max(batch, SMALLEST_BATCH)
        self.rng = torch.Generator().manual_seed(seed)
        self.state = state | self._carriers(FirstLayer(architecture, state, shadow), state)
        self.first = FirstLayer(architecture, self.state, shadow)
        self.features = self.first.features(shadow).float()
        self.units, self.width = self.first.matrix[:, :-1].shape

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.rng).to(self.shadow.device)

    def _carriers(self, first: FirstLayer, state: State) -> State:
        """Weights for the earlier layers, so that they pass the record on unchanged."""
        planted: State = {}
        for name, layer in first.earlier.items():
            weight = torch.zeros_like(state[f"{name}.weight"])
            if isinstance(layer, nn.Embedding):
                planted[f"{name}.weight"] = torch.rand(weight.shape, generator=self.rng).to(weight)
                continue
            channels = self.shadow.shape[1]
            if not isinstance(layer, nn.Conv2d) or layer.groups > 1 or len(weight) < channels:
                raise NotApplicable(f"Its layer {name} cannot hand a record on unchanged.")
            weight[range(channels), range(channels), weight.shape[2] // 2, weight.shape[3] // 2] = 1
            if layer.bias is not None:
                # The first bias makes the record positive, for the ReLUs. Other filters stay off.
                bias = torch.full_like(state[f"{name}.bias"], -1)
                bias[:channels] = 0 if planted else 0.1 - self.shadow.min()
                planted[f"{name}.bias"] = bias
            planted[f"{name}.weight"] = weight
        return planted

    def _with(self, weight: Tensor, bias: Tensor) -> State:
        return self.state | dict(zip(self.first.names, (weight, bias), strict=True))

    def mirrored(self) -> State:
        """Boenisch et al. 2023: in each row, the positive weights are the negative ones, shrunk."""
        half = self.width // 2
        sizes = DEVIATION * self._normal(self.units, half).abs()
        places = self._normal(self.units, self.width).argsort(1)
        negative = sizes.new_zeros(places.shape).scatter_(1, places[:, :half], sizes)
        positive = sizes.new_zeros(places.shape).scatter_(1, places[:, half : 2 * half], sizes)
        count = len(self.shadow)
        orders = [torch.randperm(count, generator=self.rng) for _ in range(TUNING_BATCHES)]
        batches = torch.stack(orders)[:, : self.batch]
        down, up = ((self.features @ weight.T)[batches] for weight in (negative, positive))

        def isolated(scale: float) -> int:
            active = scale * up > down
            return int((active & (active.sum(1, keepdim=True) == 1)).any(2).sum())

        scale = max((1 - torch.logspace(-2.7, -0.05, 60)).tolist(), key=isolated)
        return self._with(scale * positive - negative, sizes.new_zeros(self.units))

    def quantile(self, per_unit: float = 1) -> State:
        """Nowak et al. 2024: each bias lets about `per_unit` records of a batch through."""
        weight = self._normal(self.units, self.width) / self.width**0.5
        share = torch.tensor([1 - min(per_unit / self.batch, 0.1)])
        return self._with(weight, -_quantiles(self.features @ weight.T, share)[0])

    def bins(self) -> State:
        """After Fowl et al. 2022: rows share a direction, and their biases cut it into bins.

        With three directions each record lies in three bins, as in an invertible Bloom table, and
        peeling then empties all of them until the records are four fifths as many as the units.
        """
        load = self.batch / self.units
        count = min(3 if load <= 0.82 else 2 if load <= 1 else 1, self.width, self.units)
        directions = self._normal(self.width, count)
        spread = torch.atleast_2d((self.features @ directions).T.cov())
        factor = torch.linalg.cholesky(spread + 1e-6 * torch.eye(count).to(spread))
        directions = directions @ torch.linalg.inv(factor).T
        along = self.features @ directions
        groups = torch.arange(self.units, device=along.device) * count // self.units
        # Few knots, since the gap between two neighbouring shadow records is mostly noise.
        knots = _quantiles(along, torch.linspace(0, 1, KNOTS))
        edges = torch.cat([*map(_edges, knots.T, groups.bincount().tolist())])
        state = self._with(directions.T[groups].contiguous(), -edges)

        # The next layer must treat a group's units alike. It is kept from saturating.
        name = self.first.following
        drawn = self._normal(len(state[f"{name}.weight"]), count)
        signs = 1 - 2 * (torch.arange(len(drawn)).to(drawn) % 2)
        hidden = (along[:, groups] - edges).relu()
        totals = hidden @ one_hot(groups).to(hidden)
        outgoing = (signs[:, None] * (0.3 + 0.2 * drawn.abs()) / (totals.std(0) + 1e-6))[:, groups]
        state[f"{name}.weight"] = outgoing.contiguous()
        if f"{name}.bias" in state:
            state[f"{name}.bias"] = -outgoing @ hidden.mean(0)
        return state


def _edges(knots: Tensor, bins: int) -> Tensor:
    """The lower edges of bins of equal mass. The first lies far down, to catch outliers."""
    edges = interpolate(knots[None, None], bins + 1, mode="linear", align_corners=True)
    return edges[0, 0, :-1] - 10 * (torch.arange(bins).to(knots) == 0)


def _quantiles(values: Tensor, shares: Tensor) -> Tensor:
    return values[: (1 << 24) // values.shape[1]].quantile(shares.to(values), dim=0)


TRAPS: dict[str, Callable[[Trapper], State]] = {
    "bins": Trapper.bins,
    "quantile": Trapper.quantile,
    "mirrored": Trapper.mirrored,
}

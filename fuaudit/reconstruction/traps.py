"""Weights that a dishonest server can send, so that a client's update gives its records away."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fuaudit.models.architecture import Architecture
from fuaudit.models.state import State
from fuaudit.reconstruction.layer import FirstLayer, NotApplicable

DEVIATION = 0.5
TUNING_BATCHES = 5
KNOTS = 33
SMALLEST_BATCH = 10
"""Traps for smaller batches gain nothing by opening wider."""


class Trapper:
    """`shadow` are the server's own records, and `batch` how many the client will train on."""

    def __init__(
        self, architecture: Architecture, state: State, shadow: Tensor, batch: int, seed: int
    ) -> None:
        self.architecture, self.shadow, self.batch = (
            architecture,
            shadow,
            max(batch, SMALLEST_BATCH),
        )
        self.rng = torch.Generator().manual_seed(seed)
        self.state = state | self._carriers(FirstLayer(architecture, state, shadow), state)
        self.first = FirstLayer(architecture, self.state, shadow)
        self.features = self.first.features(shadow).float()
        self.units, self.width = self.first.matrix[:, :-1].shape

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.rng).to(self.shadow.device)

    def _carriers(self, first: FirstLayer, state: State) -> State:
        """Earlier layers that hand the record on as it is."""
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
                # The first lifts the record clear of the ReLUs. Spare filters stay silent.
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
        negative, positive = (
            sizes.new_zeros(places.shape).scatter_(1, own, sizes)
            for own in (places[:, :half], places[:, half : 2 * half])
        )
        batches = torch.stack(
            [
                torch.randperm(len(self.shadow), generator=self.rng)[: self.batch]
                for _ in range(TUNING_BATCHES)
            ]
        )
        down, up = ((self.features @ own.T)[batches] for own in (negative, positive))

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
        directions = (
            directions
            @ torch.linalg.inv(torch.linalg.cholesky(spread + 1e-6 * torch.eye(count).to(spread))).T
        )
        along = self.features @ directions
        groups = torch.arange(self.units, device=along.device) * count // self.units
        # Few knots, since a bin between two shadow records would have a chance width.
        knots = _quantiles(along, torch.linspace(0, 1, KNOTS))
        edges = torch.cat(
            [
                nn.functional.interpolate(
                    own[None, None], size + 1, mode="linear", align_corners=True
                )[0, 0, :-1]
                - 10 * (torch.arange(size).to(own) == 0)
                for own, size in zip(knots.T, groups.bincount().tolist(), strict=True)
            ]
        )
        state = self._with(directions.T[groups].contiguous(), -edges)

        # The next layer must treat a group's units alike. It is kept from saturating.
        name = self.first.following
        drawn = self._normal(len(state[f"{name}.weight"]), count)
        signs = 1 - 2 * (torch.arange(len(drawn)).to(drawn) % 2)
        hidden = (along[:, groups] - edges).relu()
        totals = hidden @ nn.functional.one_hot(groups).to(hidden)
        outgoing = (signs[:, None] * (0.3 + 0.2 * drawn.abs()) / (totals.std(0) + 1e-6))[:, groups]
        state[f"{name}.weight"] = outgoing.contiguous()
        if f"{name}.bias" in state:
            state[f"{name}.bias"] = -outgoing @ hidden.mean(0)
        return state


def _quantiles(values: Tensor, shares: Tensor) -> Tensor:
    return values[: (1 << 24) // values.shape[1]].quantile(shares.to(values), dim=0)


TRAPS: dict[str, Callable[[Trapper], State]] = {
    "bins": Trapper.bins,
    "quantile": Trapper.quantile,
    "mirrored": Trapper.mirrored,
}

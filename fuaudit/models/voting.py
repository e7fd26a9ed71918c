"""FedWiper's model: a frozen backbone, and for each shard an adapter and a head, which vote."""

import torch
from torch import Tensor, nn

from fuaudit.errors import InputError


class Adapter(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.widen = nn.Linear(features, 2 * features)
        self.narrow = nn.Linear(2 * features, features)
        self.head = nn.Linear(features, classes)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.head((x + self.narrow(self.widen(x).relu())).relu())
        return logits


class Voting(nn.Module):
    votes: Tensor

    def __init__(self, backbone: nn.Module, shards: int) -> None:
        """`backbone` is a classifier, which loses its last dense layer."""
        super().__init__()
        layers = backbone.named_modules()
        dense = [(name, layer) for name, layer in layers if isinstance(layer, nn.Linear)]
        if not dense or backbone._forward_hooks:
            raise InputError("fedwiper needs a model whose last dense layer gives its logits.")
        name, head = dense[-1]
        backbone.set_submodule(name, nn.Identity())
        self.backbone = backbone.requires_grad_(False)
        self.sizes = head.in_features, head.out_features
        self.shards = nn.ModuleList(Adapter(*self.sizes) for _ in range(shards))
        # 0 for a shard that has no records.
        self.register_buffer("votes", torch.ones(shards))

    def train(self, mode: bool = True) -> "Voting":
        super().train(mode).backbone.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        """The log of the mean softmax."""
        features = self.backbone(x)
        log_probs = torch.stack([shard(features).log_softmax(1) for shard in self.shards], 2)
        return (log_probs + (self.votes / self.votes.sum()).log()).logsumexp(2)

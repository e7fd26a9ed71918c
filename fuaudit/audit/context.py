"""What a source knows of a pair, besides its scores."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fuaudit.audit.result import Check, Input


class EarlierRequest(NamedTuple):
    """Another request of the same folder, audited by itself."""

    records: int
    influence: Check | None = None
    obstacle: str = ""
    """Why it could not be audited: `gone`, `outside_run`, or an error's message."""


@dataclass(frozen=True)
class EarlierRequests:
    held: int = 0
    """The records that the ledger shows the after model to hold."""
    audited: list[EarlierRequest] = field(default_factory=list)
    is_bundled: bool = False
    """Whether a bundled method made the after model. Those never train on deleted records."""


@dataclass(frozen=True)
class Context:
    source: Literal["run", "files", "client"] = "files"
    suspects: Literal["forget", "candidate", "placeholder"] = "forget"
    """What the sample's forget set is. Where the true one is unknown, others take its place."""
    columns: list[str] = field(default_factory=list)
    """Those that were deleted, where no record was."""
    reads_columns: bool = False
    """Whether a part of the after model visibly reads one of them, on however few records."""
    threat: str = "white-box"
    seed: int = 0
    exposed: int = 0
    """How many records the result may name."""
    measure: str = "accuracy"
    exact_references: bool = False
    """Whether shadows train on the true retained records, with the true recipe."""
    uses_proxy: bool = False
    """Whether a proxy retain set takes the place of the retained records."""
    imitates_before: bool = True
    """Whether shadows are trained to resemble the before model."""
    is_inferred: bool = False
    """Whether the architecture was told from the weights and the data alone."""
    masked_weights: int = 0
    """The before model's weights that the after file holds under pruning masks."""
    copied_trees: int = 0
    retained_copies: int = 0
    """The forgotten records that have an exact copy among the retained ones."""
    earlier: EarlierRequests | None = None
    defenses: list[str] = field(default_factory=list)
    output_defense: str | None = None
    inputs: dict[str, Input] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)

    @property
    def knows_forget(self) -> bool:
        return self.suspects == "forget"

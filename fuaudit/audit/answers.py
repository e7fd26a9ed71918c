"""What a model says of an audit's sample: in full, and under each defense on its outputs."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from fuaudit.arrays import Floats
from fuaudit.attacks.evidence import Outputs
from fuaudit.attacks.label_only import perturbation
from fuaudit.audit.case import Case
from fuaudit.audit.sample import Sample
from fuaudit.models.scores import margins
from fuaudit.models.state import State
from fuaudit.seeds import derive, generator


def answers_of(state: State, case: Case, sample: Sample, seed: int) -> Outputs:
    engine, own = case.engine, sample.particulars
    shifts = [None] if own is None else [None, -own, own]
    logits = [engine.logits(state, sample.rows, shift) for shift in shifts]

    def queried(plain: Floats, shift: Tensor | None, copy: int | None) -> Floats:
        if copy is None:
            return plain
        nudge = perturbation(engine.records, sample.rows, sample.public, derive(seed, copy))
        return engine.logits(state, sample.rows, nudge if shift is None else nudge.add_(shift))

    def with_twins(views: list[Floats]) -> Outputs:
        return Outputs(views[0], sample.labels, [margins(v, sample.labels) for v in views[1:]])

    served = {}
    for defense in case.output_defenses:
        # Each model draws its own noise.
        rng = generator(seed, "queries", logits[0][:8].tobytes().hex())
        models = (partial(queried, *view) for view in zip(logits, shifts, strict=True))
        served[str(defense)] = with_twins([defense.restored(model, rng) for model in models])
    return replace(with_twins(logits), served=served)

"""What a model says of an audit's sample: in full, and under each defense on its outputs."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from fuaudit.arrays import Floats
from fuaudit.attacks.evidence import Outputs
from fuaudit.attacks.label_only import perturbation
from fuaudit.audit.case import Case
from fuaudit.audit.sample import Sample
from fuaudit.models.state import State
from fuaudit.seeds import derive, generator
from fuaudit.simulation.engine.learner import Predictions


def answers_of(state: State, case: Case, sample: Sample, seed: int) -> Outputs:
    learner, own = case.learner, sample.particulars
    shifts = [None] if own is None else [None, -own, own]
    plain = [learner.predict(state, sample.rows, shift) for shift in shifts]

    def queried(usual: Predictions, shift: Tensor | None, copy: int | None) -> Floats:
        if copy is None:
            return usual.logits
        nudge = perturbation(learner.records, sample.rows, sample.public, derive(seed, copy))
        return learner.predict(
            state, sample.rows, nudge if shift is None else nudge.add_(shift)
        ).logits

    def with_twins(views: list[Predictions]) -> Outputs:
        return Outputs(*views[0], [twin.margins for twin in views[1:]])

    served = {}
    for defense in case.output_defenses:
        # Each model draws its own noise.
        rng = generator(seed, "queries", plain[0].logits[:8].tobytes().hex())
        models = (partial(queried, *view) for view in zip(plain, shifts, strict=True))
        restored = (defense.restored(model, rng) for model in models)
        served[str(defense)] = with_twins(
            [Predictions.from_logits(own, sample.labels) for own in restored]
        )
    return replace(with_twins(plain), served=served)

"""Scoring pairs of models on the sample: the audited one, and any other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.attacks import Lineup
from fuaudit.attacks.evidence import Evidence, Models, Online, Outputs, Pair, Probe, Server
from fuaudit.attacks.quantile import quantile_of
from fuaudit.attacks.references import References
from fuaudit.audit.answers import answers_of
from fuaudit.audit.case import Case
from fuaudit.audit.class_influence import ClassView, view_class
from fuaudit.audit.sample import Sample
from fuaudit.errors import InputError
from fuaudit.models.state import State, relative_distance
from fuaudit.seeds import derive, generator
from fuaudit.simulation.federated.fedavg import fedavg
from fuaudit.simulation.federated.history import History

FEWEST_TO_COVER = 4


@dataclass(frozen=True)
class Shadows:
    """All that is kept of the shadow models. It does not depend on the after model."""

    pairs: list[Pair]
    references: dict[str, References]
    """As they answer under "", and otherwise by the defense on outputs."""
    without_class: list[list[ClassView]]
    """For each reference that never saw them, its view of each deleted class."""
    online: Online | None
    trained: int
    cached: int
    failures: dict[int, str]
    """Why a rival could not unlearn a shadow."""

    def first(self, count: int) -> "Shadows":
        """As if no more references had been trained."""
        references = {name: References(own.views[:count]) for name, own in self.references.items()}
        pairs, views = [], references[""].views
        for pair in self.pairs:
            if max(pair.parts) < count:
                unseen = pair.unseen
                if count < FEWEST_TO_COVER:
                    # Its neighbour's decoys would have no reference, which would give them away.
                    unseen = unseen[~np.isnan(views[min(pair.parts[0] ^ 1, count - 1)][0, unseen])]
                pairs.append(replace(pair, unseen=unseen, parts=pair.parts[: count - 1]))
        return replace(self, pairs=pairs, references=references)


@dataclass(frozen=True)
class Observer:
    case: Case
    sample: Sample
    lineup: Lineup
    seed: int

    def outputs(self, state: State) -> Outputs:
        return answers_of(state, self.case, self.sample, self.seed)

    @cached_property
    def audited(self) -> tuple[Outputs, Outputs]:
        before, after = self.outputs(self.case.before), self.outputs(self.case.after)
        for name, own in (("before", before), ("after", after)):
            if not np.isfinite(own.margins).all():
                raise InputError(
                    f"The {name} model's outputs overflow or are NaN. Check that checkpoint, and "
                    "the scale of the data."
                )
        return before, after

    @cached_property
    def suspects(self) -> Rows:
        sample = self.sample
        return np.sort(np.concatenate([sample.forget, sample.holdout, sample.retained]))

    @cached_property
    def _models(self) -> Models:
        return self.models(self.case.before, [self.case.after], self.case.history)

    @cached_property
    def _target(self) -> Pair:
        panel = self.sample.panel
        (measures,) = self.measured(self._models, [self.suspects, panel])
        (distance,) = distances(self._models)
        return Pair(*self.audited, panel, panel[:0], distance=distance, measures=measures)

    def evidence(self, shadows: Shadows) -> Evidence:
        sample, references = self.sample, shadows.references[""]
        if not len(references):
            margins = self.audited[0].margins
            usual = quantile_of(margins, sample.inputs, sample.labels, sample.panel, 0.5)
            references = References([usual[None]])
        return Evidence(
            sample.labels,
            self.suspects,
            self._target,
            shadows.pairs,
            references,
            self.seed,
            sample.inputs,
            sample.kept,
            shadows.online,
            Server(self._models, sample.rows, self._send),
        )

    def as_served(self, evidence: Evidence, shadows: Shadows) -> Evidence:
        """For an attacker who gets only answers. Its shadows answer under the same defense."""
        if not self.case.output_defenses:
            return evidence
        name = str(self.case.output_defenses[0])
        return replace(
            evidence,
            target=evidence.target.served(name),
            shadows=[pair.served(name) for pair in shadows.pairs],
            references=shadows.references[name] if shadows.pairs else evidence.references,
        )

    @cached_property
    def healed(self) -> Outputs:
        """The after model, trained gently on without the forget set. Ascent only covers records
        up, so they come back. To a model that never saw them, nothing can."""
        retained = self.case.federation.without(self.case.forget).continued(5)
        recipe = replace(retained.recipe, lr=retained.recipe.lr / 3)
        job = replace(retained, recipe=recipe, seed=derive(self.seed, "heal"))
        with progress.stage("Seeing whether the records come back", len(job.rows) * job.epochs):
            return self.outputs(self.case.learner.run([fedavg(job, self.case.after)])[0])

    def view_class(self, state: State) -> list[ClassView]:
        case, rng = self.case, generator(self.seed, "class")
        forget = case.forget[np.isin(case.labels[case.forget], case.deleted_classes)]
        others = self.sample.rows[self.sample.test]
        return view_class(case.learner, state, forget, rng.permutation(case.shadow)[:5000], others)

    def models(self, before: State, afters: Sequence[State], history: History | None) -> Models:
        return Models(self.case.learner, before, afters, history, self.sample.public, self.seed)

    def measured(self, models: Models, parts: Sequence[Rows]) -> list[dict[Probe, Floats]]:
        """For each after model. Probes can be costly, so they skip what no attack reads."""
        wanted = np.unique(np.concatenate([*parts, self.sample.kept]))
        measures: list[dict[Probe, Floats]] = [{} for _ in models.afters]
        for probe in self.lineup.probes:
            probed = models.learner.within_memory(partial(probe, models, self.sample.rows[wanted]))
            for found, own in zip(measures, probed, strict=True):
                found[probe] = np.zeros((len(self.sample.rows), own.shape[1]), np.float32)
                found[probe][wanted] = own
        return measures

    @cached_property
    def online_suspects(self) -> Rows:
        """As many unseen as forgotten records, so that half of them is about one forget set."""
        sample, rng = self.sample, generator(self.seed, "online suspects")
        holdout = rng.permutation(sample.holdout)[: max(len(sample.forget), 50)]
        return np.asarray(sample.rows[np.sort(np.concatenate([sample.forget, holdout]))])

    def _send(self, model: State, number: int) -> list[State]:
        federation = replace(self.case.federation, seed=derive(self.seed, "active"))
        return self.case.learner.train(
            [federation.task(model, number, c) for c in federation.clients]
        )


def distances(models: Models) -> list[float]:
    plain = models.plain
    return [relative_distance(plain.before, after) for after in plain.comparable_afters]

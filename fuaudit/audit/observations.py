"""Training the shadows, and scoring them and the audited pair on the sample."""

from dataclasses import dataclass, replace

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.attacks import Lineup
from fuaudit.attacks.evidence import Evidence, Models, Online, Outputs, Pair, Server
from fuaudit.attacks.quantile import quantile_of
from fuaudit.audit.answers import answers_of
from fuaudit.audit.case import Case
from fuaudit.audit.class_influence import ClassView, view_class
from fuaudit.audit.sample import Sample
from fuaudit.audit.shadows import (
    MOST_AFTERS,
    ShadowJob,
    plan_online,
    plan_pairs,
    plan_references,
    run_jobs,
)
from fuaudit.errors import InputError
from fuaudit.federated.fedavg import fedavg
from fuaudit.federated.history import History
from fuaudit.models.state import State, relative_distance
from fuaudit.seeds import derive, generator

FEWEST_CLASS_REFERENCES = 3
FEWEST_TO_COVER = 4
UNSEEN = 2000


@dataclass(frozen=True)
class Shadows:
    """All that is kept of the shadow models. It does not depend on the after model."""

    pairs: list[Pair]
    references: dict[str, Floats]
    """Their views, as they are under "" and otherwise by the defense on outputs."""
    without_class: list[list[ClassView]]
    """For each reference that never saw them, its view of each deleted class."""
    online: Online | None
    trained: int


@dataclass(frozen=True)
class Observer:
    case: Case
    sample: Sample
    lineup: Lineup
    seed: int

    def outputs(self, state: State) -> Outputs:
        return answers_of(state, self.case, self.sample, self.seed)

    def audited(self) -> tuple[Outputs, Outputs]:
        before, after = self.outputs(self.case.before), self.outputs(self.case.after)
        for name, own in (("before", before), ("after", after)):
            if not np.isfinite(own.logits).all():
                raise InputError(
                    f"The {name} model's outputs overflow or are NaN. Check that checkpoint, and "
                    "the scale of the data."
                )
        return before, after

    def train_shadows(self, models: int) -> Shadows:
        case, sample, seed = self.case, self.sample, self.seed
        needs = self.lineup.needs
        unlearn = "online-unlearned" in needs
        suspects = self._online_suspects()
        online = plan_online(case, suspects, models // 2 * ("online" in needs), unlearn, seed)
        left = models - sum(job.models for job in online)
        for_classes = left // 2 if len(case.deleted_classes) else 0
        for_classes *= for_classes >= FEWEST_CLASS_REFERENCES
        jobs = plan_pairs(case, sample.rows[sample.panel], left - for_classes, seed) if left else []
        jobs = [replace(job, records_history="history" in needs) for job in jobs]
        references = plan_references(case, for_classes, seed)

        every = jobs + references + online
        count = sum(job.models for job in every)
        with progress.stage(f"Training {count} shadow models", sum(job.work for job in every)):
            pairs, seen = self._pairs(jobs)
            views = [self.view_class(own.before) for own in run_jobs(case.engine, references)]
            return Shadows(pairs, seen, views, self._online(online, suspects), models)

    def evidence(self, shadows: Shadows) -> Evidence:
        case, sample = self.case, self.sample
        before, after = self.audited()
        references = shadows.references[""]
        if not len(references):
            usual = quantile_of(before.margins, sample.inputs, sample.labels, sample.panel, 0.5)
            references = usual[None, None]
        suspects = np.sort(np.concatenate([sample.forget, sample.holdout, sample.retained]))
        models = self._models(case.before, case.after, case.history)
        bare = Pair(before, after, sample.panel, sample.panel[:0], [*range(len(references))])
        return Evidence(
            sample.labels,
            suspects,
            self._measured(bare, models, suspects),
            shadows.pairs,
            references,
            self.seed,
            sample.inputs,
            sample.kept,
            shadows.online,
            Server(models, sample.rows, self._send),
        )

    def as_served(self, evidence: Evidence, shadows: Shadows) -> Evidence:
        """For an attacker who gets only answers. Its shadows answer under the same defense."""
        if not self.case.output_defenses:
            return evidence
        name = str(self.case.output_defenses[0])
        views = shadows.references[name] if shadows.pairs else evidence.reference_views
        pairs = [pair.served(name) for pair in shadows.pairs]
        return replace(
            evidence, target=evidence.target.served(name), shadows=pairs, reference_views=views
        )

    def healed(self) -> Outputs:
        """The after model, trained gently on without the forget set. Ascent only covers records
        up, so they come back. To a model that never saw them, nothing can."""
        retained = self.case.federation.without(self.case.forget).continued(5)
        recipe = replace(retained.recipe, lr=retained.recipe.lr / 3)
        job = replace(retained, recipe=recipe, seed=derive(self.seed, "heal"))
        with progress.stage("Seeing whether the records come back", len(job.rows) * job.epochs):
            return self.outputs(self.case.engine.run([fedavg(job, self.case.after)])[0])

    def view_class(self, state: State) -> list[ClassView]:
        case, rng = self.case, generator(self.seed, "class")
        forget = case.forget[np.isin(case.labels[case.forget], case.deleted_classes)]
        others = self.sample.rows[self.sample.test]
        return view_class(case.engine, state, forget, rng.permutation(case.shadow)[:5000], others)

    def _models(self, before: State, after: State, history: History | None) -> Models:
        return Models(self.case.engine, before, after, history, self.sample.public, self.seed)

    def _measured(self, pair: Pair, models: Models, also: Rows) -> Pair:
        """Probes can be costly, so they skip the records that no attack reads."""
        wanted = np.unique(np.concatenate([also, pair.unseen, pair.deleted, self.sample.kept]))
        measures = {}
        for probe in dict.fromkeys(p for attack in self.lineup.attacks for p in attack.probes):
            own = probe(models, self.sample.rows[wanted])
            measures[probe] = np.zeros((len(self.sample.rows), own.shape[1]), np.float32)
            measures[probe][wanted] = own
        distance = relative_distance(models.before, models.comparable_after)
        return replace(pair, measures=measures, distance=distance)

    def _pairs(self, jobs: list[ShadowJob]) -> tuple[list[Pair], dict[str, Floats]]:
        sample, pairs = self.sample, []
        shape = len(jobs), 1 if sample.particulars is None else 3, len(sample.rows)
        views: dict[str, Floats] = {
            str(name): np.empty(shape) for name in ("", *self.case.output_defenses)
        }
        # Where the method is unknown, the job before stands for a model retrained from scratch.
        is_mix = len(self.case.unlearners) != 1
        borrows = is_mix or not any(job.unlearners for job in jobs)
        previous: tuple[State, Outputs] | None = None
        for index, trained in enumerate(run_jobs(self.case.engine, jobs)):
            before = self.outputs(trained.before)
            for name, own in {"": before, **before.served}.items():
                views[name][index] = own.views
                views[name][index][:, sample.positions(jobs[index].federation.rows)] = np.nan
            afters = [(index, state, self.outputs(state)) for state in trained.afters]
            if borrows and previous and index % 2 and index < MOST_AFTERS:
                afters.append((index - 1, *previous))
            for at, (partner, state, after) in enumerate(afters):
                seen = np.isnan(views[""][index, 0] + views[""][partner, 0])
                if len(jobs) < FEWEST_TO_COVER:
                    # Its neighbour's decoys would have no reference, and that would give them away.
                    seen[sample.positions(jobs[min(index ^ 1, len(jobs) - 1)].decoys)] = True
                unseen = sample.panel[~seen[sample.panel]][: max(UNSEEN, len(jobs[index].decoys))]
                others = [other for other in range(len(jobs)) if other not in (index, partner)]
                decoys = sample.positions(jobs[index].decoys)
                pair = Pair(
                    before,
                    after,
                    unseen,
                    decoys,
                    others or [partner],
                    at * len(self.case.rivals) // len(trained.afters) if partner == index else None,
                )
                models = self._models(trained.before, state, trained.history)
                pairs.append(self._measured(pair, models, unseen))
            previous = trained.before, before
        return pairs, views

    def _online_suspects(self) -> Rows:
        """As many unseen as forgotten records, so that half of them is about one forget set."""
        sample, rng = self.sample, generator(self.seed, "online suspects")
        holdout = rng.permutation(sample.holdout)[: max(len(sample.forget), 50)]
        return np.asarray(sample.rows[np.sort(np.concatenate([sample.forget, holdout]))])

    def _online(self, jobs: list[ShadowJob], suspects: Rows) -> Online | None:
        if not jobs:
            return None
        rows, before, after = self.sample.positions(suspects), [], []
        engine = self.case.engine

        for trained in run_jobs(engine, jobs):
            before.append(engine.margins(trained.before, suspects))
            after += [engine.margins(state, suspects) for state in trained.afters]
        masks = np.array([np.isin(suspects, job.decoys) for job in jobs])
        return Online(rows, masks, np.array(before), np.array(after))

    def _send(self, model: State, number: int) -> list[State]:
        federation = replace(self.case.federation, seed=derive(self.seed, "active"))
        return self.case.engine.train(
            [federation.task(model, number, c) for c in federation.clients]
        )

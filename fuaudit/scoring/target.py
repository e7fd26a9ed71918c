"""The audited pair's side of a score table. Any after model of the same deletion can share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuaudit import progress
from fuaudit.arrays import Floats
from fuaudit.audit.attacks import choose_attacks, needs_of, signals_of
from fuaudit.audit.attacks.evidence import Need
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.predictions import Predictions
from fuaudit.audit.table import Lineup, Pair, Sample, ScoreTable
from fuaudit.errors import InputError
from fuaudit.models.protocols import HasRecordWeights, HasTrees, Model
from fuaudit.scoring.case import Case
from fuaudit.scoring.model_free import balanced
from fuaudit.scoring.perturbations import pca_residuals
from fuaudit.scoring.reconstruction import count_rebuilt
from fuaudit.scoring.sample import draw_sample
from fuaudit.scoring.scorer import Scorer
from fuaudit.scoring.server import after_ascent
from fuaudit.seeds import derive, generator
from fuaudit.settings import AuditOptions
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.defenses.outputs import OutputDefense
from fuaudit.simulation.engine.engine import Network, network_of
from fuaudit.simulation.trainers import FederatedTrainer

FEWEST_FOR_ONLINE = 8
FEWEST_RETAINED = 30
MOST_RETAINED_SCORED = 10_000


@dataclass(frozen=True)
class Target:
    case: Case
    scorer: Scorer
    lineup: Lineup
    before: Predictions
    after: Predictions

    @classmethod
    def of(cls, case: Case, options: AuditOptions) -> "Target":
        """It refuses a broken model, before any shadow trains."""
        sets, seed, baseline = case.sets, options.seed, Estimate.undefined()
        if case.context.knows_forget:
            sets, baseline = balanced(sets, seed)
        sample, rows, public = draw_sample(sets, seed)
        sample = replace(sample, model_free_auc=baseline, departed_client=_departed(case))
        lineup = lineup_for(case, sample, options)
        residuals = pca_residuals(sets.records, rows, public, seed)
        defenses, signals = _on_outputs(case.defenses), signals_of(lineup)
        scorer = Scorer(sets, sample, rows, public, residuals, defenses, signals, seed)
        notes = []
        if sets is not case.sets:
            notes.append(
                "The forgotten records look unlike the unseen ones, so only similar unseen "
                "records are compared with them."
            )
        if needs_of(lineup) & {"online", "server"}:
            notes.append(
                "Some attacks trained models on the forgotten records. They were never stored."
            )
        if options.threat == "white-box" and not signals and options.shadows != 0:
            notes.append("No attack here reads the weights of this kind of model, only its scores.")
        prints = sets.records.fingerprints
        copies = int(np.isin(prints[sets.forget], prints[sets.known_retained]).sum())
        case = replace(case, sets=sets).noting(
            *notes,
            **options.model_dump(include={"threat", "seed", "exposed"}),
            uses_proxy=len(sets.proxy) > 0,
            retained_copies=copies * case.context.knows_forget,
        )
        before = _checked(scorer, case.before, "before")
        after = before if case.after is case.before else _checked(scorer, case.after, "after")
        return cls(case, scorer, lineup, before, after)

    def table(self, after: Model, defenses: Sequence[Defense]) -> ScoreTable:
        """With no shadows yet. `defenses` are those of the case's that `after` is under."""
        case, served = self.case, _on_outputs(defenses)
        scorer, sample = replace(self.scorer, defenses=served), self.scorer.sample
        predictions = self.after if after is case.after else _checked(scorer, after, "after")
        models, unseen = scorer.models(case.before, [after], case.history), sample.attacker_unseen
        (signals,) = scorer.measure(models, [sample.suspects, unseen])
        if "ascent" in scorer.signals:
            signals["ascent"] = self._after_ascent()
        context = replace(
            case.context,
            defenses=[*map(str, defenses)],
            output_defense=str(served[0]) if served else None,
            copied_trees=_copied_trees(case.before, after),
        )
        kept = generator(scorer.seed, "kept").permutation(case.sets.known_retained)[
            :MOST_RETAINED_SCORED
        ]
        pair = case.before, after
        return ScoreTable(
            sample,
            Pair(self.before, predictions, unseen, unseen[:0], models.distances[0], signals),
            self.lineup,
            context,
            count_rebuilt(scorer, *pair, context),
            [float(scorer.score(m, kept).utility.mean(dtype=float)) for m in pair if len(kept)],
            self.before.utility,
            classes=[scorer.score_classes(model) for model in pair if len(sample.deleted_classes)],
        )

    def _after_ascent(self) -> Floats:
        trainer = self.case.trainer
        assert isinstance(trainer, FederatedTrainer)
        scores, suspects = np.zeros(len(self.scorer.rows)), self.scorer.sample.suspects
        federation = replace(trainer.federation, seed=derive(self.scorer.seed, "active"))
        with progress.muted():
            scores[suspects] = after_ascent(
                network_of(self.case.before), federation, self.scorer.rows[suspects]
            )
        return scores

    def with_relearning(self, table: ScoreTable, after: Model) -> ScoreTable:
        """With the after model's signals once it has trained on gently without the forget set.

        Records that ascent only covered up come back. Ones that the model never saw cannot.
        """
        trainer, sets, seed = self.case.trainer, self.case.sets, derive(self.scorer.seed, "heal")
        if not trainer or not table.shadows.pairs:
            return table
        if not (model := trainer.relearned(after, sets.forget, sets.retained, seed)):
            return table
        relearned = replace(self.scorer, defenses=[]).predict(model)
        signals = {**table.target.signals, "relearned": relearned.signals.T}
        return replace(table, target=replace(table.target, signals=signals))


def lineup_for(case: Case, sample: Sample, options: AuditOptions) -> Lineup:
    is_known, is_served = case.context.knows_forget, bool(_on_outputs(case.defenses))
    online = (options.shadows is None or options.shadows >= FEWEST_FOR_ONLINE) and not is_served
    have: dict[Need, bool] = {
        "shadows": options.shadows != 0,
        "online": online,
        "online-unlearned": online,
        "retained": len(sample.attacker_retained) >= FEWEST_RETAINED and is_known,
        "history": case.history is not None,
        "server": not len(case.sets.proxy) and is_known,
        "logits": case.has_logits,
        "gradients": isinstance(case.before, Network),
        "record weights": isinstance(case.before, HasRecordWeights),
    }
    # Labels are served whatever else is withheld.
    by_labels = is_served and have["shadows"] and options.threat != "after-only"
    return choose_attacks(options.attacks, options.threat, [*filter(have.get, have)], by_labels)


def _on_outputs(defenses: Sequence[Defense]) -> list[OutputDefense]:
    return [defense for defense in defenses if isinstance(defense, OutputDefense)]


def _checked(scorer: Scorer, model: Model, role: str) -> Predictions:
    predictions = scorer.predict(model)
    if not np.isfinite(predictions.margins).all():
        raise InputError(
            f"The {role} model's outputs overflow or are NaN. Check that checkpoint, and the scale "
            "of the data."
        )
    return predictions


def _departed(case: Case) -> int | None:
    """The client that left, if the request was just that."""
    client, *others = np.unique(case.sets.client_of[case.sets.forget]).tolist()
    has_left = not others and client not in case.sets.retained_clients
    return client if has_left and case.context.source == "run" else None


def _copied_trees(before: Model, after: Model) -> int:
    if not (isinstance(before, HasTrees) and isinstance(after, HasTrees)):
        return 0
    old = set(before.trees())
    return sum(tree in old for tree in after.trees())

"""One method's accuracy and cost, beside retraining's."""

import time
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from fuaudit import progress
from fuaudit.arrays import Floats
from fuaudit.models.state import State
from fuaudit.seeds import derive
from fuaudit.simulation.costs import carry_out
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Tally
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.studies.experiment import Experiment

CONVERGED = 0.01
TEST_RECORDS = 5000


def _chances(experiment: Experiment, model: State) -> Floats:
    """On the forget set. A score alone counts as the log-odds of two classes."""
    logits = experiment.learner.predict(model, experiment.case.sets.forget).features
    return np.asarray(
        softmax(logits if logits.shape[1] > 1 else np.pad(logits, [(0, 0), (0, 1)]), 1)
    )


class RetrainedBaseline:
    """A model retrained with a seed of its own, so that `retrain` shows what chance alone does."""

    def __init__(self, experiment: Experiment, seed: int) -> None:
        sets = experiment.case.sets
        with progress.muted():
            outcome = carry_out(Retrain(), experiment.deletion(derive(seed, "yardstick")))
        self.seed, self.seconds = seed, outcome.seconds
        kept = ~np.isin(sets.labels[sets.holdout], sets.deleted_classes)
        self.test = sets.holdout[kept][:TEST_RECORDS]
        self.accuracy = experiment.learner.utility(outcome.after, self.test)
        self.chances = _chances(experiment, outcome.after)

    def measure(self, experiment: Experiment, method: Unlearner) -> tuple[State, dict[str, float]]:
        sets, learner = experiment.case.sets, experiment.learner
        accuracies: list[float] = []
        passes: list[float] = []
        watching = 0.0

        def watch(model: State) -> None:
            nonlocal watching
            started = time.perf_counter()
            accuracies.append(learner.utility(model, self.test))
            watching += time.perf_counter() - started

        with progress.muted(passes.append):
            outcome = carry_out(method, replace(experiment.deletion(self.seed), tally=Tally(watch)))
        after, tally, seconds = outcome.after, outcome.tally, outcome.seconds - watching
        chances, test = _chances(experiment, after), learner.utility(after, self.test)
        short = [n for n, value in enumerate(accuracies, 1) if value < self.accuracy - CONVERGED]
        rounds = max(short, default=0) + 1 if accuracies else tally.rounds
        exchanged = {
            "bytes_sent": tally.bytes_sent,
            "rounds": tally.rounds,
            "rounds_to_converge": rounds if test >= self.accuracy - CONVERGED else np.nan,
        }
        is_counted = sum(passes) or method.counts_rounds
        return after, {
            "forget_accuracy": learner.utility(after, sets.forget),
            "retain_accuracy": learner.utility(after, sets.retained),
            "test_accuracy": test,
            "agreement": float(np.mean(chances.argmax(1) == self.chances.argmax(1))),
            "distance": float(np.abs(chances - self.chances).sum(1).mean() / 2),
            "seconds": seconds,
            "speed_up": self.seconds / seconds,
            "passes": sum(passes) / len(sets.retained) if is_counted else np.nan,
            **(exchanged if method.counts_rounds else dict.fromkeys(exchanged, np.nan)),
        }

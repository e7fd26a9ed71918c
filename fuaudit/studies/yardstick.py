"""One method's accuracy and cost, beside retraining's."""

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from fuaudit import progress
from fuaudit.arrays import Floats, Rows
from fuaudit.audit.case import Case
from fuaudit.models.state import State
from fuaudit.seeds import derive
from fuaudit.simulation.federated.history import History
from fuaudit.simulation.unlearners.base import Unlearner
from fuaudit.simulation.unlearners.deletion import Deletion, Tally
from fuaudit.simulation.unlearners.retrain import Retrain
from fuaudit.studies.costs import PeakMemory, carry_out

CONVERGED = 0.01
TEST_RECORDS = 5000


@dataclass(frozen=True)
class Arena:
    """A trained federation and one request, for any method to serve."""

    case: Case
    history: History

    def of_people(self, people: Rows | None) -> "Arena":
        return replace(self, case=replace(self.case, people=people))

    def deletion(self, seed: int) -> Deletion:
        case = self.case
        return Deletion(case.learner, case.federation, case.forget, case.before, self.history, seed)

    def peak_bytes(self, method: Unlearner, seed: int) -> int:
        """In a pass of its own, since counting slows the method down."""
        with progress.muted(), PeakMemory() as memory:
            carry_out(method, self.deletion(seed))
        return int(memory.peak)


def _chances(case: Case, model: State) -> Floats:
    """On the forget set. A score alone counts as the log-odds of two classes."""
    own = case.learner.predict(model, case.forget)
    logits = own.logits if own.logits.size else np.column_stack([own.margins, 0 * own.margins])
    return np.asarray(softmax(logits, 1))


class Yardstick:
    """A model retrained with a seed of its own, so that `retrain` shows what chance alone does."""

    def __init__(self, arena: Arena, seed: int) -> None:
        case = arena.case
        with progress.muted():
            outcome = carry_out(Retrain(), arena.deletion(derive(seed, "yardstick")))
        self.seed, self.seconds = seed, outcome.seconds
        kept = ~np.isin(case.labels[case.holdout], case.deleted_classes)
        self.test = case.holdout[kept][:TEST_RECORDS]
        self.accuracy = case.learner.utility(outcome.after, self.test)
        self.chances = _chances(case, outcome.after)

    def measure(self, arena: Arena, method: Unlearner) -> tuple[State, dict[str, float]]:
        case, learner = arena.case, arena.case.learner
        accuracies: list[float] = []
        passes: list[float] = []
        watching = 0.0

        def watch(model: State) -> None:
            nonlocal watching
            started = time.perf_counter()
            accuracies.append(learner.utility(model, self.test))
            watching += time.perf_counter() - started

        with progress.muted(passes.append):
            outcome = carry_out(method, replace(arena.deletion(self.seed), tally=Tally(watch)))
        after, tally, seconds = outcome.after, outcome.tally, outcome.seconds - watching
        chances, test = (
            _chances(case, after),
            learner.utility(after, self.test),
        )
        short = [n for n, own in enumerate(accuracies, 1) if own < self.accuracy - CONVERGED]
        rounds = max(short, default=0) + 1 if accuracies else tally.rounds
        unseen = 1 if method.counts_rounds else np.nan
        return after, {
            "forget_accuracy": learner.utility(after, case.forget),
            "retain_accuracy": learner.utility(after, case.retained),
            "test_accuracy": test,
            "agreement": float(np.mean(chances.argmax(1) == self.chances.argmax(1))),
            "distance": float(np.abs(chances - self.chances).sum(1).mean() / 2),
            "seconds": seconds,
            "speed_up": self.seconds / seconds,
            "passes": (sum(passes) or 0 * unseen) / len(case.retained),
            "bytes_sent": tally.bytes_sent * unseen,
            "rounds": tally.rounds * unseen,
            "rounds_to_converge": rounds * unseen if test >= self.accuracy - CONVERGED else np.nan,
        }

"""The shadow attack of Shokri et al. 2017: a network per class learns members' posteriors."""

import warnings

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.evidence import Attack, Evidence
from fuaudit.seeds import derive

EPOCHS = 60
EXAMPLES_PER_CLASS = 2000


def _score(evidence: Evidence) -> Floats:
    examples = []
    for pair, rows, member in evidence.examples_by_model():
        even = rows[: 2 * member.sum()]
        examples.append((pair.before.logits[even], evidence.labels[even], member[: len(even)]))
    logits, labels, members = map(np.concatenate, zip(*examples, strict=True))
    posteriors = softmax(evidence.target.after.logits[evidence.suspects], axis=1)
    scores = np.full(len(posteriors), 0.5)
    for label in np.unique(evidence.labels[evidence.suspects]):
        of_class = np.flatnonzero(labels == label)[:EXAMPLES_PER_CLASS]
        if len(np.unique(members[of_class])) == 2:
            seed = derive(evidence.seed, "shokri") % 2**32
            network = MLPClassifier(
                (64,), learning_rate_init=0.01, max_iter=EPOCHS, random_state=seed
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                network.fit(softmax(logits[of_class], axis=1), members[of_class])
            asked = evidence.labels[evidence.suspects] == label
            scores[asked] = network.predict_proba(posteriors[asked])[:, 1]
    return scores


SHOKRI = Attack(
    "shokri",
    "residual",
    "Shokri et al.: a classifier of posteriors per class",
    _score,
    needs=("shadows", "logits"),
)

"""A federated server's attacks on the training itself (Nasr et al. 2019).

The paper feeds whole gradients to a network. Here each layer's gradient is reduced to its norm.
"""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from fuaudit.arrays import Floats
from fuaudit.audit.attacks.evidence import Attack, Evidence


def _passive(evidence: Evidence) -> Floats:
    examples = [
        (pair.signals["rounds"][rows], member)
        for pair, rows, member in evidence.examples_by_model()
    ]
    classifier = HistGradientBoostingClassifier(max_depth=4, early_stopping=False, random_state=0)
    classifier.fit(*map(np.concatenate, zip(*examples, strict=True)))
    return np.asarray(
        classifier.decision_function(evidence.target.signals["rounds"][evidence.suspects])
    )


NASR_PASSIVE = Attack(
    "nasr-passive",
    "training",
    "Nasr et al.: a server that studies the stored rounds",
    _passive,
    "white-box",
    ("shadows", "gradients", "history"),
    ("rounds",),
)
NASR_ACTIVE = Attack(
    "nasr-active",
    "training",
    "Nasr et al.: a server that ascends the suspects' loss, in simulation",
    lambda evidence: evidence.target.signals["ascent"][evidence.suspects],
    "white-box",
    ("gradients", "server"),
    ("ascent",),
)

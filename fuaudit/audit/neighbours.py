"""Making up for retained records that the references did not have.

What the audited models learnt from those records shows on unseen neighbours too. A kernel
regression on the attacker's own records predicts that part of a margin, so it can be taken off.
It treats the forget set and the holdout alike.
"""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from fuaudit.arrays import Floats, Rows
from fuaudit.data.partitions import by_group

SHARPNESS, RIDGE = 1.0, 0.6
MOST_PER_CLASS, FEWEST_PER_CLASS = 2000, 20


class Neighbours:
    def __init__(
        self, embedding: Floats, references: Floats, labels: Rows, helpers: Rows, rows: Rows
    ) -> None:
        """All are by position in the sample. `rows` are the ones to correct."""
        self.rows, self.parts = rows, []
        helpers = helpers[~np.isnan(references[:, helpers]).all(0)]
        for label, own in by_group(helpers, labels[helpers]).items():
            own, asked = own[:MOST_PER_CLASS], np.flatnonzero(labels[rows] == label)
            if len(own) < FEWEST_PER_CLASS or not len(asked):
                continue
            among = euclidean_distances(embedding[own], squared=True).astype(np.float64)
            scale = SHARPNESS / (among.mean() + 1e-12)
            towards = euclidean_distances(embedding[rows[asked]], embedding[own], squared=True)
            kernel = np.exp(-scale * among) + RIDGE * np.eye(len(own))
            weights = np.linalg.solve(kernel, np.exp(-scale * towards.T)).T
            trend = np.column_stack([np.ones(len(own)), np.nanmean(references[:, own], axis=0)])
            self.parts.append((own, asked, weights - weights @ trend @ np.linalg.pinv(trend)))

    def corrected(self, margins: Floats) -> Floats:
        result = margins[self.rows]
        for own, asked, weights in self.parts:
            result[asked] -= weights @ margins[own]
        return result

"""What a probe found, as values for the fields of `ReconstructResult`."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from fuaudit.data.dataset import Dataset
from fuaudit.data.decoding import decode_table
from fuaudit.data.encoding import Encoding
from fuaudit.reconstruction.labels import infer_labels
from fuaudit.reconstruction.layer import NotApplicable, loaded
from fuaudit.reconstruction.prototypes import prototypes
from fuaudit.reconstruction.recovery import Recovered, Target
from fuaudit.reconstruction.scoring import Score
from fuaudit.reconstruction.update import Update

MOST_PROTOTYPES = 10


def describe_labels(
    names: list[str], target: Target, update: Update, count: int | None, with_prototypes: bool
) -> dict[str, Any]:
    module = loaded(target.architecture, target.state)
    labels = target.shadow.new_zeros(0).long()
    with suppress(NotApplicable):
        labels = infer_labels(module, update, target.shadow, count)
    extras: dict[str, Any] = {"labels": Counter(names[label] for label in labels.tolist())}
    if with_prototypes and target.shadow.is_floating_point() and len(labels):
        shown = min(len(labels.unique()), MOST_PROTOTYPES)
        classes = labels.bincount().argsort(descending=True)[:shown]
        made = prototypes(module, classes, target.shadow).cpu().numpy()
        extras["prototypes"] = {names[at]: x for at, x in zip(classes.tolist(), made, strict=True)}
    return extras


def describe_records(
    found: Recovered,
    scored: Score | None,
    update: Update,
    encoding: Encoding | None,
    source: Dataset | None,
) -> dict[str, Any]:
    x = (found.x.float() if found.x.is_floating_point() else found.x).cpu().numpy()
    figures: dict[str, Any] = {"probe": found.probe, "claimed": len(x), "x": x}
    figures["summary"] = (
        f"The probe claims {len(x):,} records. The true ones were not given, so none is confirmed."
    )
    if found.first:
        figures["active"] = float(found.first.matrix_of(update.change).any(1).float().mean())
    if encoding and encoding.columns and source:
        figures["table"] = decode_table(x, encoding.columns, source)
    if scored:
        exact, close, total = int(scored.exact.sum()), int(scored.close.sum()), len(scored.truth)
        more = f", and {close - exact:,} more recognisably" * (close > exact)
        figures["summary"] = f"{exact:,} of {total:,} records were rebuilt exactly{more}."
        if close and not exact:
            figures["summary"] = f"{close:,} of {total:,} records were rebuilt recognisably."
        if (isolated := int(scored.isolated.sum())) > close:
            figures["summary"] = (
                f"{isolated:,} of {total:,} records were singled out exactly, and {close:,} were "
                "rebuilt closely. Pooling before the first dense layer loses detail."
            )
        matched = (scored.close | scored.isolated | (found.first is None)) & (scored.claim >= 0)
        originals = np.full(x.shape, np.nan, np.float32)
        originals[scored.claim[matched].cpu().numpy()] = scored.truth[matched].cpu().numpy()
        figures |= {"originals": originals, "records": total, "recall": exact / total}
        figures |= {"close": close / total, "isolated": isolated / total}
        figures["precision"] = scored.real_claims / len(x) if len(x) else None
    if not len(x):
        figures["summary"] = "This probe rebuilt no record. A stronger one still might."
    return figures

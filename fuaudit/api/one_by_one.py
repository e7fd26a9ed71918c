"""`fuaudit one-by-one`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from fuaudit.api.arguments import TrainArguments
from fuaudit.api.train import plan_run
from fuaudit.errors import InputError
from fuaudit.files import PathLike
from fuaudit.studies import one_by_one as study
from fuaudit.studies.result import OneByOneResult

USUAL_SIZE = 2000
FEWEST_PAIRS, MOST_PAIRS = 40, 20_000


def one_by_one(
    *,
    originals: int = 10,
    deletions: int = 50,
    config: PathLike | None = None,
    device: str = "auto",
    **arguments: Unpack[TrainArguments],
) -> OneByOneResult:
    """Train `originals` models, and retrain each without one record, `deletions` times over. Then
    compare attacks on the pair with attacks on the before model alone. Nothing is written."""
    if min(originals, deletions) < 1 or not FEWEST_PAIRS <= originals * deletions <= MOST_PAIRS:
        raise InputError(f"--originals times --deletions must be {FEWEST_PAIRS} to {MOST_PAIRS:,}.")
    arguments["model"] = arguments.get("model") or (None if config else "tree")
    with TemporaryDirectory() as empty:
        run = plan_run(Path(empty), arguments, config, device, force=False)
        learner, federation = run.learner, run.federation
    if "posteriors" not in learner.offers or len(learner.inputs_owned_by(federation.clients)):
        raise InputError(f"--model {learner.name}: give a classifier from which records can go.")
    most = int(study.POOL_SHARE * (len(run.data) // 2))
    size = arguments.get("train_size") or min(USUAL_SIZE, most)
    if not max(deletions, 2 * len(federation.clients)) <= size <= most:
        raise InputError(
            f"{run.data.name}: can train on up to {most:,} records here, which must cover "
            "--deletions and two for each client. Change --train-size."
        )
    return OneByOneResult(
        data=run.data.name,
        model=learner.name,
        train_size=size,
        pairs=originals * deletions,
        attacks=study.one_by_one(learner, federation, size, originals, deletions),
    )

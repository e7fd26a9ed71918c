"""The real data that installs with the package. `samples/CREDITS.md` says whose it is."""

from dataclasses import dataclass
from pathlib import Path

_FOLDER = Path(__file__).with_name("samples")


@dataclass(frozen=True)
class Sample:
    summary: str
    path: Path
    label: str | None
    train_size: int


SAMPLES = {
    "mnist": Sample(
        "16,000 handwritten digits (LeCun, Cortes and Burges)", _FOLDER / "mnist.npz", None, 5000
    ),
    "adult": Sample(
        "24,000 census records, labelled by income (Becker and Kohavi)",
        _FOLDER / "adult.csv.gz",
        "income",
        10000,
    ),
}

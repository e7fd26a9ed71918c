"""`fuaudit init`."""

from pathlib import Path
from typing import Any, Unpack

import tomlkit
from pydantic import Field

from fuaudit.api.arguments import PairArguments, in_memory, with_arguments
from fuaudit.api.inspect import implied_by
from fuaudit.audit.checks import CHECKS
from fuaudit.errors import InputError
from fuaudit.files import SETTINGS_FILE, PathLike, write_whole
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.loading import check_same_layout
from fuaudit.runs.folder import holds_run
from fuaudit.schema import Result
from fuaudit.settings import FORMAT, Limits, Settings
from fuaudit.settings_file import relative_to, with_paths

# Each setting, with an example and what it means.
TEMPLATE: dict[str, dict[str, tuple[Any, str]]] = {
    "data": {
        "forget": ("deleted.csv", "Needed: the deleted records."),
        "shadow": ("spare.csv", "Needed: records of the same kind that the model never saw."),
        "retain": ("kept.csv", "The records that were kept. They sharpen the audit."),
        "holdout": ("unseen.csv", "Unseen records drawn like the deleted ones."),
        "candidates": ("maybe.csv", "Without forget: records to rank."),
        "group": ("patient", "The column that says whose a record is."),
        "source": ("training.csv", "All training records, where forget is a request."),
        "label": ("outcome", "A table's label column."),
        "drop": (["id"], "Columns that the model is not fed."),
        "classes": (["no", "yes"], "The labels, in the order of the model's outputs."),
        "columns": ("inputs.txt", "The model's inputs by name, one a line."),
        "normalize": ("0.1307,0.3081", "MEAN,STD, or standard, min-max or imagenet."),
        "transform": ("prepare.py:encode", "Your own preprocessing. Needs `attack --config`."),
    },
    "model": {
        "name": (
            "model.py:Net",
            "torchvision:NAME, timm:NAME, or your class, which needs `attack --config`.",
        ),
        "activation": ("relu", "By default the data settles it."),
        "weights_key": ("ema", "Where in the files the weights lie."),
        "init": ("base.safetensors", "The public model that was fine-tuned."),
    },
    "training": {
        "optimizer": ("adam", "sgd, adam or adamw. What is left out here is fitted."),
        "lr": (0.001, ""),
        "momentum": (0.9, ""),
        "weight_decay": (0.0, ""),
        "epochs": (20, "In a federation, per round."),
        "batch_size": (64, ""),
        "train_size": (10000, "The deleted records included."),
        "clients": (10, "These three are for a federation."),
        "rounds": (20, ""),
        "partition": ("iid", ""),
        "trainer": (
            "train.py:train",
            "Your own training, in place of the above. Needs `attack --config`.",
        ),
    },
    "audit": {
        "threat": ("white-box", "black-box and after-only need `attack --config`."),
        "shadows": (16, "Shadow models in all."),
        "unlearner": ("finetune", "The method that shadow pairs imitate."),
        "preset": ("strict", "Tighter limits than those below."),
        "baseline": ("last.json", "An earlier result, which this must not fall behind."),
    },
}


class InitResult(Result):
    schema_version: int = Field(default=1, alias="schema")
    path: Path
    architecture: str | None


def init(
    before: PathLike,
    after: PathLike,
    *,
    dir: PathLike | None = None,
    force: bool = False,
    **arguments: Unpack[PairArguments],
) -> InitResult:
    """Write a commented `fuaudit.toml` beside `before`, with the settings that are given."""
    folder = Path(dir) if dir else Path(before).parent
    path = folder / SETTINGS_FILE
    if holds_run(folder):
        raise InputError(f"{path}: belongs to a run, which needs no other. Use another --dir.")
    if path.exists() and not force:
        raise InputError(f"{path}: exists. Edit it, or use --force to replace it.")
    if held := in_memory(arguments):
        raise InputError(f"{', '.join(held)}: a settings file can only name files. Give paths.")
    settings = with_paths(with_arguments(Settings(), arguments), relative_to(folder))
    key = settings.model.weights_key
    old = read_checkpoint(before, key)
    check_same_layout(old, read_checkpoint(after, key))
    architectures, _ = implied_by(old)
    architecture = architectures[0].partition(" with ")[0].rstrip(",") if architectures else None

    lines = [
        "# Settings for `fuaudit attack`. The command line wins, and paths are relative to "
        "this file.",
        "# Remove the # before a setting to use it.",
        f"format = {FORMAT}",
    ]
    for name, examples in TEMPLATE.items():
        lines += ["", f"[{name}]"]
        if name == "model":
            lines.append(
                f"# The checkpoints imply: {architecture or 'nothing known, so set name'}."
            )
        given = getattr(settings, name).given()
        for setting, (example, meaning) in examples.items():
            line = tomlkit.dumps({setting.replace("_", "-"): given.get(setting, example)}).strip()
            line = line if setting in given else f"# {line}"
            lines.append(f"{line:34}  # {meaning}" if meaning else line)
    lines += ["", "[limits]", "# A limit looser than these needs `attack --config`."]
    lines += [
        f"{f'{name} = {limit}':34}  # {CHECKS[name].title}."
        for name, limit in Limits()
        if limit is not None
    ]
    write_whole(path, "\n".join(lines) + "\n")
    return InitResult(path=path, architecture=architecture)

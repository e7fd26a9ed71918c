"""Where a command's result goes. Standard output gets results, and standard error the rest."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fuaudit.errors import InputError
from fuaudit.files import write_whole

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fuaudit.schema import Result

# Each option that names an output, and what marks a file as one of its earlier outputs.
MARKS = {"--json": (b'"verdict"', b'"schema"'), "--scores": (b"set,row,",)}
NEVER_OUTPUTS = {".safetensors", ".pt", ".pth", ".ckpt", ".npz", ".npy", ".parquet", ".toml", ".py"}


def clear_outputs(argv: Sequence[str]) -> None:
    """Remove earlier results first, so that no error, even in the options, leaves an old pass."""
    words = [part for word in argv for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    named = {at + 1: MARKS[word] for at, word in enumerate(words[:-1]) if word in MARKS}
    for at, marks in named.items():
        path = Path(words[at])
        if words[at] == "-":
            continue
        others = [
            Path(word.removeprefix("rows:")) for i, word in enumerate(words) if i not in (0, at)
        ]
        check_output(path, others)
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4096)
            if any(mark in start for mark in marks):
                path.unlink()


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    taken = path.resolve() in [other.resolve() for other in inputs if other]
    of_a_run = path.resolve().parts[-2:] == ("private", "run.json")
    if taken or of_a_run or path.suffix.lower() in NEVER_OUTPUTS or path.is_dir():
        raise InputError(f"{path}: a result may not take this file's place. Choose another name.")


def deliver(result: "Result", json: str | None, quiet: bool, *shown: "RenderableType") -> None:
    from fuaudit.report.text import console

    if json == "-":
        sys.stdout.write(result.to_json())
    elif json:
        write_whole(Path(json), result.to_json())
    if not quiet:
        for part in shown:
            console(stderr=json == "-").print(part)

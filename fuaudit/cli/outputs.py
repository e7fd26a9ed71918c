"""Where a command's result goes. Standard output gets results, and standard error the rest."""

import os
import sys
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fuaudit.errors import InputError, Problems, inputs_read
from fuaudit.files import SETTINGS_FILE, delete, write_whole
from fuaudit.options import Force, Option
from fuaudit.outputs import check_replaceable, is_earlier_output
from fuaudit.report.formats import check_picture_name, check_report_name, rendered

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fuaudit.report.stored import Reportable
    from fuaudit.schema import Result

OUTPUTS = {"--json", "--scores", "--csv", "--plot", "--picture", "--report"}
NEVER_OUTPUTS = {".safetensors", ".pt", ".pth", ".ckpt", ".npz", ".npy", ".parquet", ".toml", ".py"}


def clear_outputs(argv: Sequence[str]) -> None:
    """Remove earlier results first, so that no error, even in the options, leaves an old pass."""
    words = [part for word in argv for part in (word.split("=", 1) if word[:2] == "--" else [word])]
    if words[:1] == ["report"]:
        words = ["--report" if word == "--out" else word for word in words]
    named = [at + 1 for at, word in enumerate(words[:-1]) if word in OUTPUTS]
    problems = Problems()
    for at in named:
        path, others = Path(words[at]), [Path(w) for i, w in enumerate(words) if i not in (0, at)]
        if words[at] == "-":
            continue
        with problems.noted():
            _check_output(path, [*others, *_baselines(others)])
            if words[at - 1] == "--report":
                check_report_name(path, has_checks=words[0] in ("attack", "report"))
            if words[at - 1] in ("--plot", "--picture"):
                check_picture_name(path)
            check_replaceable(path, "--force" in words)
            if is_earlier_output(path):
                delete(path)
    problems.raise_any()


def _baselines(named: Sequence[Path]) -> Iterator[Path]:
    """Those that the settings may name. They look just like an earlier output."""
    near = {place for p in named for place in (p, p / SETTINGS_FILE, p.parent / SETTINGS_FILE)}
    for path in (place for place in near if place.suffix == ".toml"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            yield path.parent / tomllib.loads(path.read_text("utf-8-sig"))["audit"]["baseline"]


def _check_output(
    path: Path, inputs: Iterable[Path], never: Collection[str] = NEVER_OUTPUTS
) -> None:
    place = path.resolve()
    taken = place in {other.resolve() for other in inputs}
    of_a_run = any(
        p.name == "private" and ((p / "run.json").exists() or (p / "recording.json").exists())
        for p in place.parents
    )
    if taken or of_a_run or path.suffix.lower() in never or path.is_dir():
        raise InputError(f"{path}: a result may not take this file's place. Choose another name.")


def write_output(path: Path, content: str | bytes) -> None:
    _check_output(path, inputs_read())
    write_whole(path, content)


def write_private(path: Path, content: bytes) -> None:
    """For records themselves, which only their owner may read."""
    _check_output(path, inputs_read(), never=())
    write_whole(path, content, mode=0o600)


def write_reports(result: "Reportable", paths: Sequence[Path] | None) -> None:
    """In a GitHub job, the step's summary gets one too."""
    for path in paths or []:
        write_output(path, rendered(result, path))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("ab") as file:
                file.write(rendered(result, Path("summary.md")))
        except OSError as error:
            print(f"The step summary cannot be written ({error.strerror}).", file=sys.stderr)


@dataclass(frozen=True)
class Output:
    """The options that every command has."""

    json: Annotated[str | None, Option("FILE", "Write the result; - for standard output.")] = None
    quiet: Annotated[bool, Option("", "Print nothing but errors.")] = False
    force: Force = False

    def deliver(self, result: "Result", *shown: "RenderableType") -> None:
        from fuaudit.report.text import console, printable

        if self.json == "-":
            sys.stdout.write(result.to_json())
        elif self.json:
            write_output(Path(self.json), result.to_json())
        for part in () if self.quiet else shown:
            is_text = isinstance(part, str)
            console(stderr=self.json == "-").print(printable(part) if is_text else part)

"""A commented `fuaudit.toml` for a pair made elsewhere, with the settings that were given."""

from pathlib import Path

import tomlkit
from pydantic import Field

from fuaudit.arguments import Arguments, with_keywords
from fuaudit.audit.checks import CHECKS
from fuaudit.errors import InputError
from fuaudit.files import SETTINGS_FILE, PathLike, write_whole
from fuaudit.models.checkpoints import read_checkpoint
from fuaudit.models.loading import check_same_layout
from fuaudit.options import SECTIONS, options_of
from fuaudit.runs.folder import holds_run
from fuaudit.schema import Versioned
from fuaudit.settings import FORMAT, Limits, Settings
from fuaudit.settings_file import relative_to, with_paths
from fuaudit.studies.inspection import implied_by


class InitResult(Versioned):
    path: Path
    architecture: str | None
    model: str | None = Field(exclude=True)


def write_template(before: PathLike, after: PathLike, arguments: Arguments) -> InitResult:
    folder = arguments.folder
    path = folder / SETTINGS_FILE
    if holds_run(folder):
        raise InputError(f"{path}: belongs to a run, which needs no other. Use another --dir.")
    if path.exists() and not arguments.force:
        raise InputError(f"{path}: exists. Edit it, or use --force to replace it.")
    if held := arguments.objects:
        raise InputError(f"{', '.join(held)}: a settings file can only name files. Give paths.")
    settings = with_paths(with_keywords(Settings(), arguments.keywords), relative_to(folder))
    old, new = (read_checkpoint(file, settings.model.weights_key) for file in (before, after))
    check_same_layout(old, new)
    architectures, _ = implied_by(old)
    architecture = architectures[0].partition(" with ")[0].rstrip(",") if architectures else None

    lines = [
        "# Settings for `fuaudit attack`. The command line wins, and paths are relative to "
        "this file.",
        "# Remove the # before a setting to use it. Your own code, a weaker threat and a limit",
        "# looser than those below need `attack --config`.",
        f"format = {FORMAT}",
    ]
    for name, section in SECTIONS.items():
        lines += ["", f"[{name}]"]
        if name == "model":
            lines.append(
                f"# The checkpoints imply: {architecture or 'nothing known, so set name'}."
            )
        given = getattr(settings, name).given()
        for key, _, option in options_of(section):
            if option.example is not None:
                line = tomlkit.dumps(
                    {key.replace("_", "-"): given.get(key, option.example)}
                ).strip()
                line = line if key in given else f"# {line}"
                lines.append(f"{line:34}  # {option.help}")
    lines += ["", "[limits]"]
    lines += [
        f"{f'{name} = {limit}':34}  # {CHECKS[name].title}."
        for name, limit in Limits()
        if limit is not None
    ]
    write_whole(path, "\n".join(lines) + "\n")
    return InitResult(path=path, architecture=architecture, model=settings.model.name)

"""Reading and writing `fuaudit.toml`, and what a file that was merely found may not do."""

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import tomlkit

from fuaudit.data.ontology import names_file
from fuaudit.data.readers import is_name
from fuaudit.data.requests import is_request, with_files_moved
from fuaudit.errors import InputError, reading
from fuaudit.files import SETTINGS_FILE, write_whole
from fuaudit.options import SETS
from fuaudit.schema import Options
from fuaudit.settings import FORMAT, AuditOptions, Limits, Settings
from fuaudit.usercode import names_code, relocated, same_code


def read_settings(path: Path) -> Settings:
    """Its paths, which are relative to the file, come back relative to the current folder."""
    values = _document(path).unwrap()
    if values.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path}: has format {values['format']}, and this fuaudit reads {FORMAT}. Upgrade it."
        )
    return with_paths(Settings.parse(values, path), within(path.parent))


def settings_in(folder: Path, named: Collection[object] = ()) -> Settings:
    """The file that lies in `folder`. It may name only code that the caller has `named` too."""
    path = folder / SETTINGS_FILE
    if not path.exists():
        return Settings()
    settings = read_settings(path)
    data, specs = settings.data, [settings.model.name, settings.training.trainer]
    specs += [data.source, *data.forget, data.shadow, data.retain, data.holdout, data.transform]
    specs += [data.candidates, settings.audit.unlearner]
    always = (data.transform, settings.training.trainer)
    for spec in filter(None, specs):
        if (names_code(spec) or spec in always) and not any(same_code(spec, n) for n in named):
            raise InputError(
                f"{path}: would run the code {spec}, which a file that was merely found may not "
                f"do. If you trust it, name that code yourself or pass --config {path}."
            )
    return settings


def with_paths(settings: Settings, move: Callable[[str], str]) -> Settings:
    """The same settings, with every path changed by `move`."""

    def moved(spec: Any) -> Any:
        if isinstance(spec, list):
            return [*map(moved, spec)]
        if names_code(spec):
            return relocated(spec, move)
        if is_request(spec):
            return with_files_moved(spec, move)
        return spec if is_name(spec) else move(spec)

    def section(options: Options, *paths: str) -> Options:
        return options.under({k: moved(v) for k, v in options.given().items() if k in paths and v})

    model = section(settings.model, "init", *["name"] * names_code(settings.model.name))
    data = section(settings.data, "source", "forget", *SETS, "candidates", "columns", "transform")
    training = section(settings.training, "trainer")
    audit = section(
        settings.audit, "baseline", *["unlearner"] * names_code(settings.audit.unlearner)
    )
    methods = {
        name: {k: move(v) if name == "ofu" and names_file(v) else v for k, v in values.items()}
        for name, values in settings.methods.items()
    }
    sections = {"data": data, "model": model, "training": training, "audit": audit}
    return settings.under(sections | {"methods": methods})


def within(folder: Path) -> Callable[[str], str]:
    def move(path: str) -> str:
        if path.startswith(".."):
            # The folder may not exist yet, and then nothing can be reached through it.
            return os.path.normpath(folder.resolve() / path)
        return path if folder == Path() else str(folder / path)

    return move


def relative_to(folder: Path) -> Callable[[str], str]:
    """Paths are stored relative to the file that names them, so that all can move together."""

    def move(path: str) -> str:
        relative = Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
        return f"./{relative}" if is_name(relative) else relative

    return move


def refuse_loosening(settings: Settings, path: Path) -> None:
    """A file that was merely found may have come from whoever made the checkpoints."""
    faults = [
        f"loosens the limit of {name}"
        for name, default in Limits()
        if default is not None and getattr(settings.limits, name) > default
    ]
    if settings.audit.threat != AuditOptions().threat:
        faults.append("weakens the threat")
    if settings.audit.defense:
        faults.append("claims a defense")
    if settings.audit.exposed:
        faults.append("puts records' rows in the result")
    if isinstance(settings.audit.workers, str):
        faults.append("names a cluster")
    if not settings.audit.gate:
        faults.append("switches the gate off")
    if faults:
        raise InputError(
            f"{path}: {' and '.join(faults)}, which a file that was merely found may not do. "
            f"If you trust it, pass it as --config {path}."
        )


def write_settings(path: Path, sections: dict[str, dict[str, Any]]) -> None:
    """Update the file, keeping the user's other settings and comments."""
    document = _document(path) if path.exists() else tomlkit.document()
    document["format"] = FORMAT
    for name, values in sections.items():
        table = document.setdefault(name, tomlkit.table())
        for key, value in values.items():
            if value is not None and value != []:
                table[key if key in table else key.replace("_", "-")] = value
    document.setdefault("limits", Limits().model_dump(exclude_none=True))
    write_whole(path, tomlkit.dumps(document))


def _document(path: Path) -> tomlkit.TOMLDocument:
    with reading(path, "a TOML file", "Correct it."):
        return tomlkit.parse(path.read_text(encoding="utf-8-sig"))

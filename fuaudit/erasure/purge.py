"""Deleting for good what identifies or encodes deleted records, and listing what remains."""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from fuaudit.data.encoding import Numbers
from fuaudit.data.readers import is_name
from fuaudit.errors import InputError
from fuaudit.files import SETTINGS_FILE, PathLike, delete, sha256
from fuaudit.models.checkpoints import PYTORCH_SUFFIXES
from fuaudit.references.cache import Cache
from fuaudit.runs import purging
from fuaudit.runs.folder import (
    BEFORE,
    PRIVATE,
    UNFINISHED,
    history_files,
    holds_recording,
    holds_run,
    leftovers,
    locked,
)
from fuaudit.runs.ledger import Entry, Ledger, holds_model
from fuaudit.runs.manifest import Manifest
from fuaudit.runs.recording import Recording
from fuaudit.schema import Result, Versioned
from fuaudit.settings import Settings
from fuaudit.settings_file import read_settings
from fuaudit.simulation.unlearners import UNLEARNERS


class Remnant(Result):
    path: Path
    holds: str


class PurgeResult(Versioned):
    files: int
    bytes: int
    """Of the history, uploads and what interrupted commands left."""
    cache_entries: int = 0
    removed: list[str] = Field(default_factory=list)
    """What else was taken out of the folder."""
    remaining: list[Remnant] = Field(default_factory=list)
    """What still identifies or encodes deleted records, and is yours to deal with."""
    before: Path | None
    """The before model, if it is still there. It holds the forgotten records too."""


def purge_folder(folder: Path, data: PathLike | None) -> PurgeResult:
    """`data` is where a run's has moved to."""
    with locked(folder):
        is_whole = holds_run(folder) or holds_recording(folder)
        if not is_whole and not (folder / UNFINISHED).exists() and not history_files(folder):
            raise InputError(f"{folder}: holds no run. Name its folder with --dir.")
        ledger, removed, remaining = Ledger(folder), list[str](), list[Remnant]()
        ledger.withdraw_unfinished()
        files = [*history_files(folder), *leftovers(folder), *_uploads(ledger)]
        if is_whole:
            kind = Manifest if holds_run(folder) else Recording
            purging.give_up_history(folder, kind.read(folder))
        else:
            files += folder.glob(f"{PRIVATE}/data.*")
        sizes = {path: path.lstat().st_size for path in files}
        # The cache cannot say which run an entry is from.
        cached = Cache().entries()
        for path in [*sizes, *cached]:
            delete(path)
        if holds_recording(folder) and ledger.deleted:
            purging.purge_client_names(folder, ledger)
            removed.append("The departed clients' names")
        elif ledger.deleted:
            removed, remaining = _purge_records(folder, ledger, data)
        if ledger.entries:
            ledger.redact([purging.redacted(e, _private_settings(e)) for e in ledger.entries])
            removed.append("The wording of the requests")
        before = folder / BEFORE
        return PurgeResult(
            files=len(sizes),
            bytes=sum(sizes.values()),
            cache_entries=len(cached),
            removed=removed,
            remaining=[*_models(ledger), *remaining, *_notes(ledger)],
            before=before if before.exists() else None,
        )


def _uploads(ledger: Ledger) -> Iterator[Path]:
    """Under any name in the folder, unless an after model is just the same."""
    afters = {
        entry.sha256: ledger.run / entry.file for entry in ledger.entries if not entry.is_upload
    }
    for entry in (entry for entry in ledger.entries if entry.is_upload):
        path = ledger.run / entry.file
        copies = [] if entry.sha256 in afters else ledger.run.glob("*.safetensors")
        for place in {path, *copies} - {afters.get(entry.sha256)}:
            if holds_model(place, entry):
                yield place


def _settings(folder: Path) -> Settings:
    path = folder / SETTINGS_FILE
    return read_settings(path) if path.exists() else Settings()


def _purge_records(
    folder: Path, ledger: Ledger, data: PathLike | None
) -> tuple[list[str], list[Remnant]]:
    if (stored := Manifest.read(folder)).deletes_columns:
        holds = "The departed clients' columns, which the run needs in order to read its data."
        return [], [Remnant(path=Path(stored.settings(folder).data.source), holds=holds)]
    source = os.fspath(data) if data else _settings(folder).data.given().get("source")
    manifest = folder / Manifest.file
    try:
        found, in_source = purging.purge_records(folder, ledger, source)
    except InputError as error:
        # Data that is gone altogether is no reason to leave the rest.
        if data or not source or is_name(source) or Path(source).exists():
            raise
        holds = f"Any name or category that only deleted records had. {error}"
        return [], [Remnant(path=manifest, holds=holds)]
    removed = ["The names, categories and digests that only deleted records had"]
    removed += ["The deleted records, from the run's copy of the data"] * found.manifest.holds_data
    remaining = []
    if in_source and not is_name(found.source.name):
        holds = f"{in_source:,} deleted records. Erase them once the audit is done."
        remaining.append(Remnant(path=Path(found.source.name), holds=holds))
    if any(isinstance(column, Numbers) for column in found.manifest.encoding.columns):
        holds = "Each column's mean and deviation over all records, which the models need."
        remaining.append(Remnant(path=manifest, holds=holds))
    return removed, remaining


def _private_settings(entry: Entry) -> set[str]:
    fields = UNLEARNERS[entry.method].model_fields if entry.method in UNLEARNERS else {}
    return {field.alias or name for name, field in fields.items() if not field.repr}


def _models(ledger: Ledger) -> Iterator[Remnant]:
    """Every checkpoint in the folder or on record, but the last after model."""
    before, last = ledger.run / BEFORE, ledger.served[-1:]
    if before.exists():
        yield Remnant(path=before, holds="The deleted records. Delete it once the audit is done.")
    if not last:
        return
    current = last[0].sha256, ledger.file_of(last[0])
    paths = {ledger.run / entry.file for entry in ledger.entries}
    paths |= {
        path for path in ledger.run.iterdir() if path.suffix in (".safetensors", *PYTORCH_SUFFIXES)
    }
    for path in sorted(path for path in paths - {before} if path.is_file()):
        entry = ledger.entry_of(sha256(path, is_input=False))
        if not entry:
            yield Remnant(path=path, holds="Not known: the run has no entry for this checkpoint.")
        elif not ledger.is_kept_by(entry.request):
            yield Remnant(path=path, holds="Deleted records, since it does not keep every request.")
        elif (entry.sha256, path) != current:
            holds = "Another model for the same requests, which may still hold their records."
            yield Remnant(path=path, holds=holds)


def _notes(ledger: Ledger) -> Iterator[Remnant]:
    if ledger.entries:
        holds = "The deleted records' row numbers, which keep them from coming back."
        yield Remnant(path=ledger.folder, holds=holds)
    if _settings(ledger.run).data.forget:
        yield Remnant(path=ledger.run / SETTINGS_FILE, holds="A request, as data.forget.")

"""Taking out of a folder what identifies or encodes the records that it has deleted.

Every step leaves a sound folder, so a purge that was cut short can simply be run again.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fuaudit.arrays import Mask
from fuaudit.data.partitions import Role
from fuaudit.data.requests import resolve_request
from fuaudit.errors import InputError
from fuaudit.files import write_whole
from fuaudit.runs.ledger import Entry, Ledger
from fuaudit.runs.manifest import Manifest
from fuaudit.runs.recording import Recording
from fuaudit.runs.roster import PURGED
from fuaudit.runs.run_data import RunData, read_run_data, serialised, upgrade
from fuaudit.seeds import new_secret

PURGED_TERM = "a purged request"


def give_up_history(folder: Path, contents: Manifest | Recording) -> None:
    """Mark the history as purged. Call it before deleting the files, so nothing looks for them."""
    contents.history_sha256, contents.is_purged = [], True
    # With the old secret, a guess at a deleted record could be checked against the noise.
    if isinstance(contents, Manifest) and contents.secret:
        contents.secret = new_secret()
    contents.write(folder)


def purge_client_names(folder: Path, ledger: Ledger) -> None:
    recording, gone = Recording.read(folder), {*ledger.deleted.rows} if ledger.deleted else set()
    recording.sizes = {
        f"<purged {number}>" if number in gone else name: size
        for number, (name, size) in enumerate(recording.sizes.items())
    }
    recording.write(folder)


def purge_records(folder: Path, ledger: Ledger, source: str | None) -> tuple[RunData, int]:
    """Remove the deleted records from the run's copy of the data, its roster and its lists of
    names. Also returns how many of them the source data still has."""
    found = read_run_data(folder, Manifest.read(folder), source)
    upgrade(folder, found.roster)
    manifest, deleted = Manifest.read(folder), _deleted(found, ledger)
    if manifest.holds_data:
        copy = folder / manifest.data.source
        write_whole(copy, serialised(found.data, ~deleted & ~found.split.erased))
        found = read_run_data(folder, manifest, None)
    erased = found.split.erased
    blanked = found.manifest.without_names_of(found.data, deleted, erased)
    blanked.model_copy(update={"data_sha256": ""}).write(folder)
    digests = np.where(deleted | erased, PURGED, found.roster.digests)
    replace(found.roster, digests=digests).write(folder)
    return found, len(found.source) - int(np.sum(~deleted & ~erased))


def _deleted(found: RunData, ledger: Ledger) -> Mask:
    """The deleted training records, and the same people's records that were set aside."""
    split, deleted = found.split, np.zeros(len(found.data), bool)
    for entry in ledger.served:
        deleted[entry.rows] = deleted[entry.request.set_aside] = True
        if entry.set_aside is None:
            # Format 1 did not list them.
            with suppress(InputError):
                deleted[resolve_request(entry.terms, found.data, split, 0).set_aside] = True
    training = split.role == Role.TRAIN
    left = np.setdiff1d(split.client[training], split.client[training & ~deleted])
    return deleted | np.isin(split.client, left)


def redacted(entry: Entry, private_settings: set[str]) -> Entry:
    """With only row numbers left to say whom it was about."""
    settings = {key: value for key, value in entry.settings.items() if key not in private_settings}
    return entry.model_copy(update={"terms": [PURGED_TERM], "settings": settings})

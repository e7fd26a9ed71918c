"""The commands that need no model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from fuaudit.api.declaration import takes
from fuaudit.files import PathLike
from fuaudit.options import Option

if TYPE_CHECKING:
    from fuaudit.references.cache import CacheResult
    from fuaudit.report.stored import Reportable
    from fuaudit.studies.catalog import Catalog


def write_report(
    result: "Reportable | PathLike",
    *out: PathLike,
    check: Sequence[PathLike] | None = None,
    force: bool = False,
) -> "Reportable":
    """Render a result, or confirm which checkpoints it is about.

    Args:
        result: A result, or the path of its JSON.
        *out: The files to write, each in the format that its suffix names.
        check: A before and an after checkpoint, which the result must belong to.
        force: Replace a file that fuaudit did not write.

    Returns:
        The result.

    Raises:
        InputError: If it cannot be read or written, or belongs to other checkpoints.
    """
    from fuaudit.report.writing import write_reports

    return write_reports(result, out, check, force)


@takes()
def cache(
    *, clear: Annotated[bool, Option("", "Delete all that it holds.")] = False
) -> "CacheResult":
    """Show or clear the cached scores of shadow models.

    Returns:
        Its path, its size and its limits.
    """
    from fuaudit.references.cache import Cache

    return Cache().status(clear)


@takes()
def catalog() -> "Catalog":
    """Show the unlearners, attacks, defenses, models and data sets.

    Returns:
        A list of each, with names and summaries.
    """
    from fuaudit.studies.catalog import catalog

    return catalog()

"""The commands that attack a pair or a method."""

from typing import TYPE_CHECKING, Annotated, Any

from fuaudit.api.declaration import (
    COMMON,
    NEW_RUN,
    PAIR,
    After,
    Before,
    Defenses,
    Method,
    MethodSettings,
    Out,
    given,
    takes,
)
from fuaudit.options import AuditFields, Option
from fuaudit.simulation.engine.budget import clock

if TYPE_CHECKING:
    from fuaudit.audit.result import AuditResult
    from fuaudit.studies.result import CompareResult, DefendResult, OneByOneResult, VerifiResult


@takes(*PAIR, "candidates", *AuditFields.__annotations__, "limits", "config", "dir", "device")
def attack(before: Before, after: After, **options: Any) -> "AuditResult":
    """Audit a pair of checkpoints, and exit with the verdict.

    For a pair that `unlearn` made, the two names are enough. For any other, give --forget and
    --shadow: the architecture is inferred, and what is not given of the recipe is fitted.

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 inconclusive, 4 a fault in fuaudit.

    Returns:
        The verdict, the checks and the scores. Python gets `exit_code` in place of an exit, and
        may also give modules, state dicts or estimators as models, and data frames as records.
    """
    with clock():
        from fuaudit.api.attack import audit_pair

        return audit_pair(before, after, given(options, before))


@takes(*PAIR, "unlearner", "shadows", "threat", "limits", *COMMON, "force")
def defend(
    before: Before, after: After, *, defense: Defenses = None, out: Out = None, **options: Any
) -> "DefendResult":
    """Try defenses, attack each afresh, and recommend the cheapest that meets the limits.

    --defense names the settings to try in place of the usual ones, with + joining several. The
    model goes to defended.safetensors. It exits 1 when no defense will do, and 3 when the audit
    cannot tell.

    Returns:
        Each of the `trials`, the one `recommended`, and the `verdict`.
    """
    from fuaudit.studies.defend import find_defense

    return find_defense(before, after, defense, out, given(options, before))


@takes("forget", "shadows", "workers", "threat", "limits", *NEW_RUN, *COMMON, "force")
def compare(
    methods: Annotated[
        Any, Option("A,B|all", "Names from `list`, or file.py:function. Default: all.")
    ] = "all",
    *,
    settings: MethodSettings = None,
    seeds: Annotated[int, Option("N", "Times to run each method. Default: 3.")] = 3,
    audit: Annotated[bool, Option("", "Without audits, there are only accuracy and cost.")] = True,
    **options: Any,
) -> "CompareResult":
    """Put unlearners side by side on accuracy, leakage and cost.

    In a folder with no run, it first trains one. It writes no checkpoint, and exits 0 whatever
    the verdicts.

    Returns:
        For each of the `methods`, its verdict, checks and figures.
    """
    from fuaudit.studies.comparison import compare_methods

    return compare_methods(methods, settings or {}, seeds, audit, given(options))


@takes("forget", *NEW_RUN, *COMMON, "force")
def verifi(
    method: Method,
    *,
    marker: Annotated[
        str, Option("KIND", "backdoor (default), erroneous, forgettable or boundary.")
    ] = "backdoor",
    settings: MethodSettings = None,
    **options: Any,
) -> "VerifiResult":
    """Test a method as VeriFi does: a client marks the model, then looks for its mark.

    Marking changes training, so this is a rehearsal on a copy of the run. It says nothing of a
    checkpoint that exists already: use `attack` for that.

    Returns:
        The mark's strength at each stage, and the `finding`.
    """
    from fuaudit.studies.verifi import rehearse

    return rehearse(method or "", settings, marker, given(options))


@takes(*NEW_RUN, "config", "seed", "device")
def one_by_one(
    *,
    originals: Annotated[int, Option("N", "Models to train. Default: 10.")] = 10,
    deletions: Annotated[int, Option("N", "Single records to delete from each. Default: 50.")] = 50,
    **options: Any,
) -> "OneByOneResult":
    """Measure what retraining without one record reveals of it, as Chen et al. do.

    It studies a kind of model, by default a tree, on a data set, and writes nothing. For
    checkpoints that exist already, use `attack`.

    Returns:
        For each of the `attacks`, its AUC from the pair and from the before model alone.
    """
    from fuaudit.studies.one_by_one import one_by_one

    return one_by_one(originals, deletions, given(options))

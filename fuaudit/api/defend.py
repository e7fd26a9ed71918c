"""`fuaudit defend`."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from fuaudit.api.arguments import PairArguments
from fuaudit.api.brought_back import check_brought_back
from fuaudit.api.pairs import ReadPair, read_pair
from fuaudit.api.run_pair import trained_apart
from fuaudit.api.runs import situation_of
from fuaudit.api.saving import Origin, check_destination, save_after
from fuaudit.audit.result import Verdict
from fuaudit.data.tensors import save_tensors
from fuaudit.errors import InputError
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import Weights
from fuaudit.runs.folder import locked
from fuaudit.runs.ledger import Entry, Ledger
from fuaudit.runs.run_data import upgrade
from fuaudit.simulation.defenses import COMMANDS, training_options
from fuaudit.simulation.federated.history import MemoryHistory
from fuaudit.simulation.unlearners import Method
from fuaudit.studies.result import DefendResult, unsettled
from fuaudit.studies.sweep import (
    Setting,
    Sweep,
    Tried,
    least_leaky,
    promising,
    settings_of,
    usual_settings,
)
from fuaudit.studies.yardstick import Arena

DEFENDED = "defended.safetensors"
WITHHOLD = "Withhold or destroy the old checkpoint, and audit with --threat after-only."
RETRAIN = (
    "No defense takes records out of a model. Unlearn with a stronger method, such as retrain."
)


def defend(
    before: Weights,
    after: Weights,
    *,
    defense: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    unlearner: Method | None = None,
    shadows: int | None = None,
    threat: str | None = None,
    limits: Mapping[str, object] | None = None,
    config: PathLike | None = None,
    dir: PathLike | None = None,
    device: str = "auto",
    force: bool = False,
    **arguments: Unpack[PairArguments],
) -> DefendResult:
    """Try defenses on a pair, attack each afresh, and recommend the cheapest that passes.

    `defense` lists the settings to try in place of the usual ones, with `+` joining several.
    """
    asked = settings_of([defense] if isinstance(defense, str) else defense or [])
    chosen: dict[str, object] = {"shadows": shadows, "threat": threat, "attacks": []}
    pair = read_pair(before, after, unlearner, chosen, limits, config, dir, device, arguments)
    path = Path(out) if out else pair.folder / DEFENDED
    check_destination("--out", path, pair.folder, force)
    if not pair.case.forget_is_known or pair.options.shadows == 0:
        raise InputError("A defense can be judged only with --forget, and with shadows.")
    _refuse_bringing_back(pair)
    if (earlier := check_brought_back(pair)) and earlier.verdict.severity > Verdict.PASS.severity:
        raise InputError(f"{earlier.reason} No defense takes records out of a model.")
    entry = _repeatable(pair)
    if not entry and any(own.stage == "training" for setting in asked for own in setting):
        raise InputError("--defense: one in training needs a pair that this run can make again.")

    def retrained(setting: Setting, seed: int) -> Arena:
        assert pair.run
        assert entry
        run, method = pair.run.under(training_options(setting)), pair.case.unlearners[0]
        situation_of(run, pair.case.forget).require(method)
        arena = trained_apart(run, entry.request, method.history_level, seed)
        return replace(
            arena, case=replace(arena.case, unlearners=[method], people=pair.case.people)
        )

    history = pair.run.history if pair.run else MemoryHistory("none")
    sweep = Sweep(
        Arena(pair.case, history), pair.options, pair.limits, retrained if entry else None
    )
    tried = sweep.search(asked or usual_settings(pair.options.threat, entry is not None))
    confirmed = [*_until_one_passes(sweep, promising(tried))]
    chosen_one = (
        confirmed[-1] if confirmed and confirmed[-1].trial.verdict == Verdict.PASS else None
    )
    best = None if chosen_one else least_leaky(tried, pair.limits)
    if best:
        best = next(
            (own for own in confirmed if own.setting == best.setting), None
        ) or sweep.confirm(best.setting)

    stages = {own.stage for own in chosen_one.setting} if chosen_one else set()
    is_written = "release" in stages and "training" not in stages
    if is_written and chosen_one and chosen_one.after:
        if (run := pair.run) and entry:
            defenses = [own for own in chosen_one.setting if own.stage == "release"]
            method = pair.case.unlearners[0]
            origin = Origin(entry.request, method, defenses, (), run, entry.is_experiment)
            with locked(pair.folder):
                # Another request may have been served during the search.
                _refuse_bringing_back(pair := replace(pair, ledger=Ledger(pair.folder)))
                upgrade(pair.folder, run.roster)
                save_after(pair.ledger, path, chosen_one.after, origin)
        else:
            save_tensors(path, pair.case.engine.architecture.as_saved(chosen_one.after))
    summary, steps = (
        _advice(chosen_one, path if is_written else None) if chosen_one else _no_remedy(tried, best)
    )
    if is_written and not entry and chosen_one:
        steps.append(
            f"To audit it, give attack --defense {' --defense '.join(chosen_one.trial.defenses)}."
        )
    if not is_written and path.exists():
        steps.append(f"Nothing was written: {path} is from an earlier search.")
    return DefendResult(
        summary=summary,
        next_steps=steps,
        recommended=chosen_one and chosen_one.trial,
        least_leaky=best and best.trial,
        trials=[own.trial for own in tried],
        checkpoint=path if is_written else None,
        threat=pair.options.threat,
        seed=pair.options.seed,
        inputs=pair.inputs,
    )


def _refuse_bringing_back(pair: ReadPair) -> None:
    if pair.entry and not pair.ledger.is_kept_by(pair.entry.request):
        raise InputError(
            f"{pair.folder}: has deleted records that this after model holds, and no defense "
            "takes them out. Give the last after model."
        )


def _repeatable(pair: ReadPair) -> Entry | None:
    """The after model's entry, if the run can make that model again from the before model."""
    run, methods, entry = pair.run, pair.case.unlearners, pair.entry
    if (
        not run
        or not entry
        or entry.earlier
        or pair.inputs["before"].sha256 != run.manifest.before_sha256
    ):
        return None
    is_same = [own.label for own in methods] == [
        entry.method
    ] and entry.rows == pair.case.forget.tolist()
    return (
        entry if is_same and not situation_of(run, pair.case.forget).obstacle(methods[0]) else None
    )


def _until_one_passes(sweep: Sweep, candidates: Sequence[Tried]) -> Iterator[Tried]:
    for candidate in candidates:
        yield (confirmed := sweep.confirm(candidate.setting))
        if confirmed.trial.verdict == Verdict.PASS:
            return


def _named(tried: Tried) -> str:
    return " with ".join(tried.trial.defenses)


def _advice(chosen: Tried, path: Path | None) -> tuple[str, list[str]]:
    if not chosen.setting:
        return "The pair meets the limits with no defense.", ["Audit it with fuaudit attack."]
    steps = []
    for own in chosen.setting:
        option = shlex.join(["--defense", str(own)])
        if own.stage == "outputs":
            steps.append(f"Serve both models under {own}, and keep their weights private.")
        elif path:
            steps.append(
                f"Release {path} in place of the after model. It is the one that was confirmed."
            )
        else:
            place = " in a new folder, with this run's options" * (own.stage == "training")
            steps.append(f"Use fuaudit {COMMANDS[own.stage]} {option}{place}.")
    steps.append("That protects future releases: a model that is already out stays out.")
    return f"{_named(chosen)} is the cheapest defense that met the limits, and it was confirmed.", [
        *dict.fromkeys(steps)
    ]


def _no_remedy(tried: Sequence[Tried], best: Tried | None) -> tuple[str, list[str]]:
    bare, summary = tried[0], "No defense met the limits."
    checks = bare.trial.checks
    if open_ones := unsettled([own.trial for own in tried], best.trial if best else None):
        summary = (
            f"No defense was shown to meet the limits, but the audit could not settle "
            f"{len(open_ones)} of the {len(tried)} settings."
        )
    name = "residual_auc" if checks["deletion_auc"].value is None else "deletion_auc"
    if (
        best
        and best.setting
        and best.trial.checks
        and None not in (old := checks[name].value, new := best.trial.checks[name].value)
    ):
        points = 100 * (best.trial.checks["accuracy_drop"].value or 0)
        summary += (
            f" The least leaky is {_named(best)}: {name} goes from {old:.2f} to {new:.2f}, for "
            f"{points:z.1f} points of accuracy."
        )
    held = [checks[own] for own in ("influence", "residual_auc")]
    steps = [RETRAIN] * any(own.verdict == Verdict.FAIL for own in held)
    if any(
        checks[own].verdict.severity > Verdict.PASS.severity
        for own in ("deletion_auc", "deletion_tpr", "reconstructed")
    ):
        steps.append(WITHHOLD)
    judged = (best or bare).trial.checks.items()
    steps += [
        f"{name}: {own.reason}" for name, own in judged if own.verdict == Verdict.INCONCLUSIVE
    ]
    return summary, steps or ["Half of the records did not settle it. Audit a larger deletion."]

"""Finding the cheapest defense that meets the limits, and writing the defended model."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from fuaudit.arguments import Arguments
from fuaudit.audit.audit import check_earlier
from fuaudit.audit.checks import PAIR, worst
from fuaudit.audit.result import Verdict
from fuaudit.data.tensors import save_tensors
from fuaudit.erasure.saving import Origin, check_destination, save_after
from fuaudit.errors import InputError
from fuaudit.files import PathLike
from fuaudit.models.checkpoints import Weights
from fuaudit.runs.folder import locked
from fuaudit.runs.ledger import Entry, Ledger
from fuaudit.runs.opening import situation_of
from fuaudit.runs.run_data import upgrade
from fuaudit.simulation.defenses import COMMANDS, Specs, training_options
from fuaudit.simulation.engine.engine import network_of
from fuaudit.simulation.federated.history import MemoryHistory
from fuaudit.simulation.trainers import FederatedTrainer
from fuaudit.sources.earlier import earlier_requests
from fuaudit.sources.pair import ReadPair, read_pair
from fuaudit.studies.experiment import Experiment, trained_apart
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

DEFENDED = "defended.safetensors"
WITHHOLD = "Withhold or destroy the old checkpoint, and audit with --threat after-only."
RETRAIN = (
    "No defense takes records out of a model. Unlearn with a stronger method, such as retrain."
)


def find_defense(
    before: Weights, after: Weights, defense: Specs, out: PathLike | None, arguments: Arguments
) -> DefendResult:
    asked = settings_of([defense] if isinstance(defense, str) else defense or [])
    pair = read_pair(before, after, arguments.including(attacks=[]))
    options, path = pair.settings.audit, Path(out) if out else arguments.folder / DEFENDED
    check_destination("--out", path, arguments.folder, arguments.force)
    if not pair.case.context.knows_forget or options.shadows == 0:
        raise InputError("A defense can be judged only with --forget, and with shadows.")
    network = network_of(pair.case.before)
    _refuse_bringing_back(pair)
    earlier = check_earlier(replace(pair.case.context, earlier=earlier_requests(pair)))
    if earlier and earlier.verdict.severity > Verdict.PASS.severity:
        raise InputError(f"{earlier.reason} No defense takes records out of a model.")
    entry = _repeatable(pair)
    if not entry and any(d.stage == "training" for setting in asked for d in setting):
        raise InputError("--defense: one in training needs a pair that this run can make again.")

    assert isinstance(pair.case.trainer, FederatedTrainer)
    history = pair.run.history if pair.run else MemoryHistory("none")
    experiment = Experiment(
        pair.case, network.learner, pair.case.trainer.federation, network.weights, history
    )
    sweep = Sweep(
        experiment, options, pair.limits, partial(_retrained, pair, entry) if entry else None
    )
    tried = sweep.search(asked or usual_settings(options.threat, entry is not None))
    confirmed = [*_until_one_passes(sweep, promising(tried))]
    chosen = next((last for last in confirmed[-1:] if last.trial.verdict == Verdict.PASS), None)
    if best := None if chosen else least_leaky(tried, pair.limits):
        again = (trial for trial in confirmed if trial.setting == best.setting)
        best = next(again, None) or sweep.confirm(best.setting)
    written = path if chosen and _write(pair, entry, chosen, path) else None
    summary, steps = _advice(chosen, written) if chosen else _no_remedy(tried, best)
    if written and chosen and not entry:
        steps.append(
            f"To audit it, give attack --defense {' --defense '.join(chosen.trial.defenses)}."
        )
    if not written and path.exists():
        steps.append(f"Nothing was written: {path} is from an earlier search.")
    return DefendResult(
        summary=summary,
        next_steps=steps,
        recommended=chosen and chosen.trial,
        least_leaky=best and best.trial,
        trials=[option.trial for option in tried],
        checkpoint=written,
        threat=options.threat,
        seed=options.seed,
        inputs=pair.case.context.inputs,
    )


def _retrained(pair: ReadPair, entry: Entry, setting: Setting, seed: int) -> Experiment:
    assert pair.run
    run, (method,) = pair.run.under(training_options(setting)), pair.case.methods
    situation_of(run, pair.case.sets.forget).require(method)
    experiment = trained_apart(
        run, entry.request, pair.settings.data.group, method.history_level, seed
    )
    return replace(experiment, case=replace(experiment.case, methods=[method]))


def _write(pair: ReadPair, entry: Entry | None, chosen: Tried, path: Path) -> bool:
    """Only a defense on the release alone gives a model that can replace the after model."""
    defenses = [defense for defense in chosen.setting if defense.stage == "release"]
    if not defenses or not chosen.after or any(d.stage == "training" for d in chosen.setting):
        return False
    if (run := pair.run) and entry:
        origin = Origin(entry.request, pair.case.methods[0], defenses, run, entry.is_experiment)
        with locked(run.folder):
            # Another request may have been served during the search.
            _refuse_bringing_back(pair := replace(pair, ledger=Ledger(run.folder)))
            upgrade(run.folder, run.roster)
            save_after(pair.ledger, path, chosen.after, origin)
    else:
        save_tensors(path, network_of(pair.case.before).learner.architecture.as_saved(chosen.after))
    return True


def _refuse_bringing_back(pair: ReadPair) -> None:
    if pair.is_outdated:
        raise InputError(
            f"{pair.ledger.run}: has deleted records that this after model holds, and no defense "
            "takes them out. Give the last after model."
        )


def _repeatable(pair: ReadPair) -> Entry | None:
    """The after model's entry, if the run can make that model again from the before model."""
    run, case, entry = pair.run, pair.case, pair.entry
    if not run or not entry or entry.earlier:
        return None
    is_first = case.context.inputs["before"].sha256 == run.manifest.before_sha256
    is_same = [m.label for m in case.methods] == [
        entry.method
    ] and entry.rows == case.sets.forget.tolist()
    if not is_first or not is_same or situation_of(run, case.sets.forget).obstacle(case.methods[0]):
        return None
    return entry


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
    for defense in chosen.setting:
        option = shlex.join(["--defense", str(defense)])
        if defense.stage == "outputs":
            steps.append(f"Serve both models under {defense}, and keep their weights private.")
        elif path:
            steps.append(
                f"Release {path} in place of the after model. It is the one that was confirmed."
            )
        else:
            place = " in a new folder, with this run's options" * (defense.stage == "training")
            steps.append(f"Use fuaudit {COMMANDS[defense.stage]} {option}{place}.")
    steps.append("That protects future releases: a model that is already out stays out.")
    summary = f"{_named(chosen)} is the cheapest defense that met the limits, and it was confirmed."
    return summary, [*dict.fromkeys(steps)]


def _no_remedy(tried: Sequence[Tried], best: Tried | None) -> tuple[str, list[str]]:
    bare, summary = tried[0], "No defense met the limits."
    checks = bare.trial.checks
    if open_ones := unsettled([option.trial for option in tried], best.trial if best else None):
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
    steps = [RETRAIN] * (worst(checks, "influence", "residual_auc") == Verdict.FAIL)
    steps += [WITHHOLD] * (worst(checks, *PAIR).severity > Verdict.PASS.severity)
    judged = (best or bare).trial.checks.items()
    steps += [f"{name}: {c.reason}" for name, c in judged if c.verdict == Verdict.INCONCLUSIVE]
    return summary, steps or ["Half of the records did not settle it. Audit a larger deletion."]

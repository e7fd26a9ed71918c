"""Choosing an audit's records and attacks, and training its shadows."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from fuaudit.attacks import Lineup, choose_attacks
from fuaudit.attacks.evidence import Need
from fuaudit.audit.blind import balanced
from fuaudit.audit.case import Case
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.observations import Observer, Shadows
from fuaudit.audit.sample import Sample, draw_sample
from fuaudit.audit.waves import Waves
from fuaudit.errors import InputError
from fuaudit.settings import AuditOptions
from fuaudit.simulation.defenses.base import Defense
from fuaudit.simulation.engine.precision import fast_products

SHADOWS_PER_SHARE = 8
FEWEST_FOR_ONLINE = 8
FEWEST_RETAINED = 30


@dataclass(frozen=True)
class Prepared:
    """The costly part of an audit, which any after model of the same deletion can share."""

    observer: Observer
    shadows: Shadows
    options: AuditOptions
    blind: Estimate
    is_cut_short: bool = False
    """Whether the budget ran out before there were enough shadows for a pass."""

    def on_half(self, half: int) -> "Prepared":
        """To choose on one half of the records, and judge on the other."""
        return replace(
            self, observer=replace(self.observer, sample=self.observer.sample.half(half))
        )

    def of_rival(self, at: int, defenses: Sequence[Defense] = ()) -> "Prepared":
        """As if the case had only that one, under only these of its defenses."""
        if at in self.shadows.failures:
            raise InputError(f"Unlearning a shadow failed. {self.shadows.failures[at]}")
        case = self.observer.case
        case = replace(case, unlearners=case.rivals[at], rivals=[], defenses=[*defenses])
        pairs = [pair for pair in self.shadows.pairs if pair.rival in (at, None)]
        observer, shadows = replace(self.observer, case=case), replace(self.shadows, pairs=pairs)
        return replace(self, observer=observer, shadows=shadows)


def prepare(case: Case, options: AuditOptions) -> Prepared:
    with fast_products():
        observer, blind = observe(case, options)
        with closing(Waves(observer, options)) as waves:
            shadows = waves.shadows(shadows_wanted(observer, options))
    return Prepared(observer, shadows, options, blind)


def observe(case: Case, options: AuditOptions) -> tuple[Observer, Estimate]:
    """Also gives how well a blind classifier does."""
    if len(case.columns):
        raise InputError("A deletion of columns is audited by `fuaudit attack` alone.")
    blind, notes = Estimate.undefined(), []
    if case.forget_is_known:
        case, blind, is_corrected = balanced(case, options.seed)
        if is_corrected:
            notes.append(
                "The forgotten records look unlike the unseen ones, so only similar unseen "
                "records are compared with them."
            )
    sample = draw_sample(case, options.seed)
    lineup = lineup_for(case, sample, options)
    if lineup.needs & {"online", "server"}:
        notes.append(
            "Some attacks trained models on the forgotten records. They were never stored."
        )
    if options.threat == "white-box" and not lineup.probes and options.shadows != 0:
        notes.append(
            f"No attack here reads the weights of a {case.learner.family} model, only its scores."
        )
    case = replace(case, assumptions=[*case.assumptions, *notes])
    observer = Observer(case, sample, lineup, options.seed)
    observer.audited  # noqa: B018 (refuses a broken model before any shadow trains)
    return observer, blind


def shadows_wanted(observer: Observer, options: AuditOptions) -> int:
    if options.shadows is not None:
        return options.shadows
    case, lineup = observer.case, observer.lineup
    methods = len(case.unlearners) if lineup.deletion else None
    return default_shadows(methods, len(case.deleted_classes) > 0, "online" in lineup.needs)


def default_shadows(methods: int | None, whole_class: bool = False, online: bool = False) -> int:
    """Pairs, a mix of methods, a deleted class and online attacks each need shadows of their own.
    `methods` is None where no pair is attacked."""
    shares = 1 if methods is None else 2 + (methods > 1)
    return SHADOWS_PER_SHARE * (shares + 2 * whole_class) * (1 + online)


def lineup_for(case: Case, sample: Sample, options: AuditOptions) -> Lineup:
    online = options.shadows is None or options.shadows >= FEWEST_FOR_ONLINE
    have: dict[Need, bool] = {
        "shadows": options.shadows != 0,
        "online": online and not case.output_defenses,
        "online-unlearned": online and not case.output_defenses,
        "retained": len(sample.kept) >= FEWEST_RETAINED and case.forget_is_known,
        "history": case.history is not None,
        "server": not len(case.stand_ins) and case.forget_is_known,
    }
    held = [*(need for need in have if have[need]), *case.learner.offers]
    # Labels are served whatever else is withheld.
    by_labels = bool(case.output_defenses) and have["shadows"] and options.threat != "after-only"
    return choose_attacks(options.attacks, options.threat, held, by_labels)

"""The unlearners, attacks, defenses, models and data sets on offer."""

from typing import Any

from fuaudit.audit.attacks import ATTACKS, LACKING, choose_attacks
from fuaudit.data.bundled import SAMPLES
from fuaudit.data.images import TORCHVISION
from fuaudit.models.builtin import MODELS
from fuaudit.schema import Result
from fuaudit.simulation.defenses import COMMANDS, DEFENSES
from fuaudit.simulation.families import FAMILIES
from fuaudit.simulation.unlearners import UNLEARNERS


class Entry(Result):
    name: str
    summary: str


class UnlearnerEntry(Entry):
    actor: str
    needs: list[str]
    scopes: list[str]
    settings: dict[str, Any]
    scheme: str | None
    family: str | None
    """The `--model` that it is for. None is any."""


class AttackEntry(Entry):
    question: str
    access: str
    default: bool


class DefenseEntry(Entry):
    stage: str
    command: str
    usage: str


class Catalog(Result):
    unlearners: list[UnlearnerEntry]
    attacks: list[AttackEntry]
    defenses: list[DefenseEntry]
    models: list[Entry]
    datasets: list[Entry]


def catalog() -> Catalog:
    defaults = choose_attacks(None, "white-box", LACKING).attacks
    return Catalog(
        unlearners=[
            UnlearnerEntry(
                name=name,
                summary=method.summary,
                actor=method.actor,
                needs=sorted(method.needs),
                scopes=sorted(method.scopes),
                settings=method().model_dump(by_alias=True, exclude={"relevance_query"}),
                scheme=method.scheme,
                family=method.family,
            )
            for name, method in UNLEARNERS.items()
        ],
        attacks=[
            AttackEntry(
                name=name,
                summary=attack.summary,
                question=attack.question,
                access=attack.access,
                default=name in defaults,
            )
            for name, attack in ATTACKS.items()
        ],
        defenses=[
            DefenseEntry(
                name=name,
                summary=defense.summary,
                stage=defense.stage,
                command=COMMANDS[defense.stage],
                usage=defense.usage(),
            )
            for name, defense in DEFENSES.items()
        ],
        models=[Entry(name=name, summary=model.summary) for name, model in MODELS.items()]
        + [Entry(name=name, summary=family.summary) for name, family in FAMILIES.items()],
        datasets=[Entry(name=name, summary=sample.summary) for name, sample in SAMPLES.items()]
        + [
            Entry(name=name, summary=f"{kind}, downloaded by torchvision")
            for name, kind in TORCHVISION.items()
        ],
    )

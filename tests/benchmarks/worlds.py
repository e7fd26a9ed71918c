"""Trained models whose truth is known, and audits of them that share their shadows."""

import gzip
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from fuaudit.arguments import Arguments
from fuaudit.arrays import by_group
from fuaudit.audit.attacks import evidence_of
from fuaudit.audit.audit import audit
from fuaudit.audit.influence import Layout, _Contrast, sharpest_blend
from fuaudit.data.dataset import from_arrays, from_table
from fuaudit.data.encoding import fit_encoding
from fuaudit.data.partitions import assign_clients
from fuaudit.data.readers import read_data
from fuaudit.data.tables import tidy
from fuaudit.models.builtin import builtin
from fuaudit.settings import AuditOptions, Limits
from fuaudit.simulation.engine.engine import Engine
from fuaudit.simulation.engine.task import Recipe, Task
from fuaudit.simulation.federated.fedavg import Federation, fedavg
from fuaudit.sources.external import external_case
from fuaudit.sources.tables import SharedShadows

CPU = torch.device("cpu")
FORGOTTEN = 200


@dataclass(frozen=True)
class Setting:
    data: str
    recipe: Recipe
    size: int = 2000
    partition: str | None = None
    model: str = "mlp"


FEDERATED = Recipe(lr=0.3, epochs=2)
SETTINGS = {
    "MNIST, central": Setting("mnist", Recipe(lr=0.1, epochs=25)),
    "MNIST, IID clients": Setting("mnist", FEDERATED, partition="iid"),
    "MNIST, skewed clients": Setting("mnist", FEDERATED, partition="dirichlet:0.5"),
    "Adult, central": Setting("adult", Recipe("adam", 0.002, epochs=30, batch_size=64)),
    "Adult, skewed clients": Setting("adult", FEDERATED, partition="dirichlet:0.5"),
    "Location-30": Setting("location", Recipe(lr=0.1, epochs=25), size=1500),
    "Diabetes-130": Setting("diabetes", Recipe("adam", 0.001, epochs=12, batch_size=64)),
    "Pneumonia": Setting("pneumonia", Recipe("adam", 0.001, epochs=40, batch_size=64), size=900),
    "CIFAR-10, CNN": Setting("cifar", Recipe("adam", 0.002, epochs=8), 1500, model="cnn:8,16,32"),
}


def read(folder, name):
    if name == "mnist":
        raw = [folder / f"mnist/t10k-{part}-ubyte.gz" for part in ("images-idx3", "labels-idx1")]
        pixels, labels = (np.frombuffer(gzip.decompress(p.read_bytes()), np.uint8) for p in raw)
        return from_arrays(name, pixels[16:].reshape(-1, 28, 28), labels[8:])
    if name == "pneumonia":
        data = read_data(folder / "pneumonia/pneumonia28.npz")
        return from_arrays(name, data.features / np.float32(64) - 2, data.labels.to_numpy())
    if name == "cifar":
        data = read_data(folder / "cifar10/cifar10.npz")
        return from_arrays(
            name, data.features[:7000] / np.float32(64) - 2, data.labels[:7000].to_numpy()
        )
    file, label = {
        "adult": ("adult/adult.csv.gz", "income"),
        "location": ("location30/location30.csv.gz", "label"),
        "diabetes": ("diabetes130/diabetes130.csv.gz", "readmitted"),
    }[name]
    data = read_data(folder / file, label)
    table = pd.concat([data.features, data.labels], axis=1).drop_duplicates()[:12000]
    table = table.drop(columns=["diag_1", "diag_2", "diag_3"], errors="ignore")
    return from_table(name, tidy(name, [*table.columns], table), label)


class World:
    def __init__(self, folder, setting, seed, whole_class=None):
        data = read(folder, setting.data)
        encoding, rng = fit_encoding(data), np.random.default_rng(seed)
        self.setting, self.seed, self.records = setting, seed, encoding.encode(data)
        architecture = builtin(setting.model, self.records.shape, len(encoding.classes))
        self.engine, self.labels = Engine(architecture, self.records, CPU), self.records.y.numpy()
        training, self.spare = np.split(rng.permutation(len(data)), [setting.size])
        clients, self.forget = {0: training}, training[:FORGOTTEN]
        if setting.partition:
            places = np.arange(setting.size)
            holders = assign_clients(
                setting.partition, 10, self.labels[training], places, setting.size, rng
            )
            clients = by_group(training, holders)
            self.forget = min(clients.values(), key=lambda rows: abs(len(rows) - FORGOTTEN))
        if whole_class is not None:
            self.forget = training[self.labels[training] == whole_class]
        self.federation = Federation(clients, setting.recipe, 20 if setting.partition else 1, seed)
        self.retained = self.federation.without(self.forget)
        self.before = self.trained(self.federation, seed)

    def trained(self, federation, seed, start=None):
        program = fedavg(replace(federation, seed=seed), start or self.engine.initial(seed))
        return self.engine.run([program])[0]

    def recipe(self, knowledge):
        recipe = self.setting.recipe
        options = {"clients": 10, "rounds": 20, "partition": self.setting.partition}
        options = options if self.setting.partition else {}
        if knowledge == "absent":
            return {}
        if knowledge == "wrong":
            other = (
                {"optimizer": "adam", "lr": 0.001}
                if recipe.optimizer == "sgd"
                else {"optimizer": "sgd", "lr": 0.1}
            )
            return other | {
                "epochs": 15,
                "batch_size": 64,
                "momentum": 0,
                "train_size": self.setting.size,
            }
        fields = ("optimizer", "lr", "momentum", "epochs", "batch_size")
        return (
            options
            | {name: getattr(recipe, name) for name in fields}
            | {"train_size": self.setting.size}
        )

    def pair_of(self, rows):
        return self.records.x[rows], self.records.y[rows]

    def case(self, retain, recipe, after=None, **more):
        """Through all that any external pair goes through."""
        arguments = {
            "forget": self.pair_of(self.forget),
            "shadow": self.pair_of(self.spare),
            "activation": "relu",
        }
        arguments |= (
            self.recipe(recipe)
            | {"retain": self.pair_of(self.retained.rows) if retain else None}
            | more
        )
        given = Arguments.of(arguments | {"seed": self.seed, "cache": False})
        pair = self.before, after or self.before
        return external_case(Path(), *pair, given.settings, given.objects, CPU)

    def options(self, **options):
        return AuditOptions(**{"attacks": [], "cache": False, "seed": self.seed} | options)

    def prepared(self, case, **options):
        return SharedShadows.train(case, self.options(**options), [case.methods])

    def still_holding(self):
        """After models that have not unlearned anything."""
        before, rng = self.before, torch.Generator().manual_seed(self.seed)
        return {
            "untouched": before,
            "trained again with them": self.trained(self.federation, self.seed + 500),
            "briefly fine-tuned": self.trained(self.retained.continued(1), 7, before),
            "logits rescaled": {k: t / 3 if "fc2" in k else t for k, t in before.items()},
            "weights noised": {
                k: t + 0.15 * t.std() * torch.randn(t.shape, generator=rng)
                for k, t in before.items()
            },
            "weights decayed": {name: 0.7 * tensor for name, tensor in before.items()},
        }

    def ascended(self):
        """Minibatch ascent until the forget set is no better known than unseen records."""
        model, enough = self.before, self.engine.utility(self.before, self.spare[:2000])
        for epoch in range(300):
            (model,) = self.engine.train(
                [Task(model, self.forget, Recipe(lr=0.02), epoch, self._loss(1))]
            )
            if self.engine.utility(model, self.forget) <= enough:
                break
        return model

    def _loss(self, ascent):
        signs = torch.ones(len(self.labels))
        signs[self.forget] = -ascent
        return lambda z, y, rows: (
            torch.nn.functional.cross_entropy(z, y, reduction="none") * signs[rows]
        )

    def tuned_to_zero(self, prepared, with_copies):
        """Ascent with descent on retained records, stopped where this very audit's mean is 0."""
        target, rng = prepared.target, np.random.default_rng(self.seed)
        sample, evidence = target.scorer.sample, evidence_of(prepared.table(target.case.before))
        rows = np.concatenate([sample.forget, sample.holdout])
        blend = sharpest_blend(evidence, sample.strata) if with_copies else np.ones(1)
        layout = Layout(len(sample.forget), sample.strata[rows], rows, sample.components[rows])
        contrast = _Contrast(evidence.references.mean().signals[:, rows], layout, blend)

        def signal(model):
            signals = target.scorer.predict(as_model(prepared, model)).signals[:, rows]
            return contrast.lift(contrast.residuals(signals))

        model, last, loss = self.before, signal(self.before), self._loss(0.3)
        recipe = Recipe(lr=0.02 if "cnn" in self.setting.model else 0.05, batch_size=64)
        for leg in range(100 if last > 0 else 0):
            stepped = model
            for epoch in range(5 * leg, 5 * leg + 5):
                mixed = np.concatenate([self.forget, rng.permutation(self.retained.rows)[:600]])
                (stepped,) = self.engine.train([Task(stepped, mixed, recipe, epoch, loss)])
            now = signal(stepped)
            if np.isnan(now):
                return None
            if now <= 0:
                return {k: torch.lerp(t, stepped[k], last / (last - now)) for k, t in model.items()}
            model, last = stepped, now
        return None


def as_model(prepared, weights):
    """Under the architecture that the audit detected."""
    return prepared.target.case.before.learner.model(weights)


def judged(prepared, after):
    return audit([prepared.table(as_model(prepared, after))], Limits())

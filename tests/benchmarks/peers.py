"""A peer's attack, with 64 shadows and the true recipe, on a pair that `plain_pairs.py` made.

python tests/benchmarks/peers.py sacro | art | loop      (in the pair's folder)

`loop` is no attack: it only trains 128 models one at a time.
"""

import sys
import tempfile

import numpy as np
import torch
from plain_pairs import fit
from torch.utils.data import DataLoader, TensorDataset

SHADOWS, ATTACK_EXAMPLES = 64, 20_000


def blank():
    model = torch.load("module.pt", weights_only=False).train()
    for layer in model.modules():
        getattr(layer, "reset_parameters", lambda: None)()
    return model


# SACRO-ML calls whatever has the name of the model's class.
Sequential = SmallCnn = blank


def train(model, dataloader, optimizer, lr, epochs):
    step = (torch.optim.SGD if optimizer == "sgd" else torch.optim.Adam)(model.parameters(), lr)
    for _ in range(epochs):
        for x, y in dataloader:
            step.zero_grad()
            torch.nn.functional.cross_entropy(model(x), y).backward()
            step.step()


def sacro(model, x, y, size, recipe):
    from sacroml.attacks.likelihood_attack import LIRAAttack
    from sacroml.attacks.target import Target

    target = Target(
        model,
        model_module_path="peers",
        model_params={},
        train_module_path="peers",
        train_params=dict(zip(("optimizer", "lr", "epochs"), recipe, strict=False)),
        batch_size=recipe[3],
        X_train=x[:size],
        y_train=y[:size],
        X_test=x[size : 2 * size],
        y_test=y[size : 2 * size],
    )
    with tempfile.TemporaryDirectory() as out:
        options = {"mode": "online-carlini", "fix_variance": True, "report_individual": True}
        attack = LIRAAttack(out, False, SHADOWS, **options)
        attack.attack(target)
    return np.array(attack.result["member_prob"])


def art(model, x, y, size, recipe):
    from art.attacks.inference import membership_inference as attacks
    from art.estimators.classification import PyTorchClassifier

    class Classifier(PyTorchClassifier):
        def fit(self, x, y):
            fit(self.model.train(), torch.tensor(x), torch.tensor(y).argmax(1), *recipe)

    classes = int(y.max()) + 1
    unused = torch.optim.SGD(model.parameters(), 0.1)
    target = Classifier(model, torch.nn.CrossEntropyLoss(), x.shape[1:], classes, unused)
    shadows, one_hot = attacks.ShadowModels(target, SHADOWS, random_state=0), np.eye(classes)[y]
    sets = shadows.generate_shadow_dataset(x[2 * size :], one_hot[2 * size :])
    # Its forest would take longer on all the examples than the shadows did.
    rows = np.random.default_rng(0).permutation(len(sets[1][0]))[:ATTACK_EXAMPLES]
    inside, outside = ([part[rows] for part in arrays] for arrays in sets)
    attack = attacks.MembershipInferenceBlackBox(target, attack_model_type="rf")
    attack.fit(*inside[:2], *outside[:2], inside[2], outside[2])
    return attack.infer(x[: 2 * size], one_hot[: 2 * size], probabilities=True).ravel()


def loop(model, x, y, size, recipe):
    data = TensorDataset(torch.tensor(x[:size]), torch.tensor(y[:size]))
    for _ in range(128):
        train(blank(), DataLoader(data, recipe[3], shuffle=True), *recipe[:3])
    return np.zeros(2 * size)


if __name__ == "__main__":
    target = torch.load("module.pt", weights_only=False)
    scores = globals()[sys.argv[1]](target, *torch.load("task.pt", weights_only=False))
    np.save(f"{sys.argv[1]}.npy", scores)

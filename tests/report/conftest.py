import shutil

import pytest

import fuaudit

ODD = '<img src=x onerror="alert(1)">|[a](b) & *c* \x1b[31m 名'


@pytest.fixture(scope="session")
def audits(trained_run, tmp_path_factory):
    """A result of each verdict. The failing one has names that look like markup."""
    folder = shutil.copytree(trained_run, tmp_path_factory.mktemp("reports") / "run")
    before, after = folder / "before.safetensors", folder / "after.safetensors"
    odd = shutil.copy(before, folder / f"{ODD}.safetensors")
    options = {"shadows": 6, "attacks": []}
    results = {
        "pass": fuaudit.attack(before, after, limits={"deletion_auc": 0.85}, **options),
        "fail": fuaudit.attack(before, odd, reference=ODD, forget="client:0", **options),
        "inconclusive": fuaudit.attack(before, after, limits={"influence": 0.05}, **options),
    }
    assert [*results] == [result.verdict for result in results.values()]
    return results


@pytest.fixture
def odd():
    return ODD.replace("\x1b", "\\x1b")

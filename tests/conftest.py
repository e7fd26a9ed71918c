import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import fuaudit
from fuaudit.cli.app import run
from fuaudit.data.bundled import SAMPLES

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_step_summary(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def digits():
    """Real MNIST at 14 by 14 pixels, which trains quickly."""
    with np.load(SAMPLES["mnist"].path) as file:
        return file["x"][:6000, ::2, ::2], file["y"][:6000]


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, digits):
    folder = tmp_path_factory.mktemp("run")
    np.savez(folder / "digits.npz", x=digits[0], y=digits[1])
    options = {"clients": 5, "rounds": 12, "train_size": 2000, "epochs": 4}
    fuaudit.unlearn("retrain", data=folder / "digits.npz", dir=folder, **options)
    return folder


@pytest.fixture
def in_run(trained_run, tmp_path, monkeypatch):
    """A copy of a small run in which client 0 was removed by retraining, as the current folder."""
    monkeypatch.chdir(shutil.copytree(trained_run, tmp_path / "run"))
    return tmp_path / "run"


@pytest.fixture
def in_new_run(in_run):
    """The same run before any request, so that a test can make its own."""
    shutil.rmtree("private/requests")
    Path("after.safetensors").unlink()
    return in_run


@pytest.fixture
def in_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(capsys):
    def call(line, *more):
        code = run([*line.split(), *map(str, more)])
        return code, *capsys.readouterr()

    return call


@pytest.fixture
def refused(cli):
    """Runs a command that must exit 2 with one line, and returns that line."""

    def call(line, *more):
        code, out, err = cli(line, *more, "--quiet")
        assert (code, out) == (2, ""), err
        assert len(err.splitlines()) == 1, err
        return err

    return call


@pytest.fixture
def in_example(tmp_path, monkeypatch):
    """A copy of the example pair, as the current folder."""
    example = Path(__file__).parents[1] / "fixtures" / "adult"
    monkeypatch.chdir(shutil.copytree(example, tmp_path / "example"))
    return tmp_path / "example"

"""What 0.2.0 stored opens whole. `0.2.0.zip` has three folders and a result that it wrote:

- `run`, on a table with padded ids and a full-width digit. It removed the northern site with an
  upload, and then the southern one from the before model, which brought the first back.
- `private-run`, under `dp-client`, and `recording`, which removed `site-1`.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fuaudit
from fuaudit.files import sha256


@pytest.fixture(autouse=True)
def released(in_empty):
    shutil.unpack_archive(Path(__file__).with_name("0.2.0.zip"), in_empty)


def test_a_run_is_audited_as_it_was_and_not_changed_by_that():
    stored, files = json.loads(Path("result.json").read_text()), sorted(Path("run").rglob("*"))
    result = fuaudit.attack("run/before.safetensors", "run/after.safetensors", shadows=4)
    assert result.inputs["data"].sha256 == stored["inputs"]["data"]["sha256"]
    assert result.accuracy["after"].test == pytest.approx(stored["accuracy"]["after"]["test"])
    assert (result.records, sorted(Path("run").rglob("*"))) == (stored["records"], files)
    fuaudit.write_report("result.json", "report.md")
    assert "Kept records, in the deleted ones' mix" in Path("report.md").read_text().replace(
        "\\", ""
    )


def test_a_request_that_it_brought_back_fails_and_can_be_removed_again():
    result = fuaudit.attack("run/before.safetensors", "run/other.safetensors", shadows=0)
    assert result.checks["brought_back"].verdict == "fail"
    made = fuaudit.unlearn("retrain", dir="run", force=True)
    assert sorted(made.request) == ["client:north", "client:south"]
    assert json.loads(Path("run/private/run.json").read_text())["format"] == 2


def test_a_run_is_purged_and_goes_on_without_the_records():
    whole = pd.read_csv("people.csv", dtype=str, keep_default_na=False)
    remaining = [file.path.name for file in fuaudit.purge(dir="run").remaining]
    assert {"sent.safetensors", "after.safetensors", "other.safetensors"} <= set(remaining)
    whole.query("site in ('east', 'west')").to_csv("people.csv", index=False)
    assert fuaudit.unlearn("retrain", dir="run", force=True).after.exists()
    assert not any("north" in path.read_text() for path in Path("run").rglob("*.json"))


def test_its_epsilon_is_no_longer_claimed():
    privacy = fuaudit.unlearn("retrain", dir="private-run", force=True).privacy
    assert (privacy.epsilon, "Train it again" in privacy.statement) == (None, True)


def test_a_recording_goes_on():
    earlier = sha256(Path("recording/after.safetensors"))
    assert fuaudit.unlearn("fedaccum", dir="recording", force=True).sha256 == earlier
    made = fuaudit.unlearn("fedaccum", dir="recording", forget="client:site-2", continue_=True)
    assert (made.forgotten, made.after.name) == (10, "after-2.safetensors")
    fuaudit.purge(dir="recording")
    names = "".join(path.read_text() for path in Path("recording").rglob("*.json"))
    assert [f"site-{n}" in names for n in range(4)] == [True, False, False, True]

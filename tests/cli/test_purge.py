"""What a purge takes out, and a run whose records have been erased from its data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import people

import fuaudit
from fuaudit.runs.ledger import Ledger
from fuaudit.simulation.unlearners import UNLEARNERS

RUN = {"label": "income", "drop": ["id"], "partition": "by:site", "rounds": 3, "model": "mlp:16"}
PAIR = "before.safetensors", "after.safetensors"
QUICK = {"shadows": 4, "attacks": []}


def words_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@pytest.fixture
def table(in_empty):
    """A run on a file, without its eastern site."""
    people(2000).to_csv("people.csv", index=False)
    fuaudit.unlearn("retrain", forget="client:east", data="people.csv", **RUN)
    return people(2000)


def test_a_purge_leaves_nothing_of_a_client_in_a_run_that_holds_its_data(in_empty, cli):
    options = {"forget": "client:east", "upload": "sent.safetensors", "data": people(2000)}
    fuaudit.unlearn("pga", defense="update-noise:0.01", **options, **RUN)
    fuaudit.attack(*PAIR, **QUICK)
    secret = Path("private/run.json").read_text().partition('"secret"')[2][:40]
    Path("private/unfinished").mkdir()
    for name in ("private/unfinished/model-0.safetensors", ".after.safetensors.7.partial"):
        Path(name).write_text("east")
    assert fuaudit.cache().entries

    code, out, _ = cli("purge")
    assert (code, "before.safetensors" in out.partition("What remains")[2]) == (0, True)
    copy = pd.read_parquet("private/data.parquet")
    assert copy.id.tolist() == [f"{n:05}" for n in range(2000) if n % 4]
    left = words_in(".")
    assert [word for word in (b"east", b"Lighthouse", secret.encode()) if word in left] == []
    assert (Path("sent.safetensors").exists(), fuaudit.cache().entries) == (False, 0)

    with pytest.raises(fuaudit.InputError, match="no longer has the forgotten records"):
        fuaudit.attack(*PAIR, **QUICK)
    made = fuaudit.unlearn("retrain", forget="where:id = 00001 or site = west", continue_=True)
    result = fuaudit.attack(made.before, made.after, **QUICK)
    assert result.records["forget"] == made.forgotten > 200


def test_an_audit_after_a_purge_is_the_same_while_the_data_has_the_records(table):
    earlier = fuaudit.attack(*PAIR, **QUICK)
    remaining = {left.path.name: left.holds for left in fuaudit.purge().remaining}
    assert remaining["people.csv"].startswith("500 deleted records")
    assert b"east" not in words_in("private")
    assert b"Lighthouse" not in words_in("private")
    assert fuaudit.attack(*PAIR, **QUICK).checks == earlier.checks


@pytest.mark.parametrize("purges", [False, True])
def test_a_run_goes_on_the_same_once_the_records_are_erased(table, purges):
    options = {"forget": "where:site = west", "continue_": True}
    expected = fuaudit.unlearn("finetune", experiment=True, **options).sha256
    if purges:
        fuaudit.purge()
    # As pandas saves it again: in another order, and without the ids' zeros.
    kept = pd.read_csv("people.csv").query("site != 'east'")
    kept.iloc[::-1, ::-1].to_csv("people.csv", index=False)
    assert fuaudit.unlearn("finetune", **options).sha256 == expected
    remaining = {left.path.name: left.holds for left in fuaudit.purge().remaining}
    assert remaining["people.csv"].startswith("500 deleted records")


def test_row_numbers_are_those_of_the_file_as_it_is(table):
    table.query("site != 'east'").to_csv("people.csv", index=False)
    np.savetxt("rows.txt", np.arange(0, 1500, 3), fmt="%d")
    made = fuaudit.unlearn("retrain", forget="rows:rows.txt", continue_=True)
    assert set(Ledger(Path()).deleted.rows % 4) == {0, 1}
    assert set(fuaudit.attack(made.before, made.after, **QUICK).scores["forget"].rows % 3) == {0}


def test_every_method_serves_a_run_with_erased_records_or_says_why_not(table):
    fuaudit.unlearn("finetune", force=True)
    table.query("site != 'east'").to_csv("people.csv", index=False)
    compared = fuaudit.compare(forget="client:west", seeds=1, audit=False).methods
    assert [row.reason for row in compared if row.status == "failed"] == []
    with pytest.raises(fuaudit.InputError, match=r"some were erased.*can use retrain"):
        fuaudit.unlearn("finetune", force=True)
    made = fuaudit.unlearn("finetune", forget="client:west", continue_=True)
    assert (
        fuaudit.attack(made.before, made.after, **QUICK).checks["brought_back"].verdict == "skipped"
    )
    assert len(compared) == len(UNLEARNERS)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.query("site != 'west'"), "records that the model still holds"),
        (lambda table: table.assign(age=table.age.mask(table.index == 1, 200)), "1 of its records"),
    ],
)
def test_any_other_change_to_the_data_is_refused(table, refused, change, cause):
    change(table).to_csv("people.csv", index=False)
    assert cause in refused("unlearn --method retrain --force")


def test_a_purge_does_what_it_can_without_the_data(table):
    Path("people.csv").rename("moved.csv")
    result = fuaudit.purge()
    assert result.files == 4
    assert any("--data" in left.holds for left in result.remaining)
    fuaudit.purge(data="moved.csv")
    assert b"east" not in words_in("private")


def test_where_clients_own_columns_no_record_is_purged(in_empty):
    fuaudit.unlearn("revfrf", data=people(), label="income", drop=["id"], clients=2)
    Path("copy.pt").write_text("of some model")
    remaining = {left.path.name: left.holds for left in fuaudit.purge().remaining}
    assert ("columns" in remaining["data.parquet"], "copy.pt" in remaining) == (True, True)
    assert len(pd.read_parquet("private/data.parquet")) == 400

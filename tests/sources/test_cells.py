"""One cell of a table, against how a model made elsewhere is fed all the others."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fuaudit
from fuaudit.arguments import Arguments
from fuaudit.data.bundled import SAMPLES
from fuaudit.sources.pair import read_pair

COLUMNS = ["age", "occupation", "sex", "hours-per-week", "income"]


@pytest.fixture(scope="module", params=["one-hot", "numbered"])
def pair(request):
    people = pd.read_csv(SAMPLES["adult"].path)[COLUMNS][:2400]
    numbers = people.select_dtypes("number")
    table = people.drop(columns="income").assign(
        **(numbers - numbers[:800].mean()) / numbers[:800].std(ddof=0)
    )
    if request.param == "numbered":
        table = table.assign(**{c: pd.factorize(table[c], sort=True)[0] for c in COLUMNS[1:3]})
    x = torch.tensor(pd.get_dummies(table).to_numpy("float32"))
    y = torch.tensor((people.income == ">50K").to_numpy()).long()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(300):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[:800]), y[:800]).backward()
        optimizer.step()
    return model.state_dict(), people.astype(str), x


def case_of(pair, people, **more):
    sets = {"forget": people[:200], "retain": people[200:800], "shadow": people[800:]}
    arguments = sets | {"label": "income"} | more
    return read_pair(pair[0], pair[0], Arguments.of(arguments | {"shadows": 0})).case


@pytest.mark.parametrize("row", [0, 900])
@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("sex", str.upper),
        ("occupation", str.lower),
        ("income", str.lower),
        ("sex", lambda _: "Emale"),
        ("sex", lambda _: "G"),
        ("occupation", lambda text: "A" + text),
        ("occupation", lambda _: ""),
        ("age", lambda _: "\uff14\uff10"),
    ],
)
def test_one_cell_changes_no_other_record_or_is_named(in_empty, pair, row, column, change):
    people = pair[1].copy()
    people.loc[row, column] = cell = change(people.loc[row, column])
    try:
        case = case_of(pair, people)
    except fuaudit.InputError as error:
        case, message = None, str(error)
    if case:
        others = np.delete(np.arange(len(people)), row)
        np.testing.assert_allclose(case.sets.records.x[others], pair[2][others], atol=1e-5)
    else:
        assert change not in (str.upper, str.lower)
        assert not cell or f"{cell!r}" in message
        assert not cell or f"record {row % 800 + 1}" in message


@pytest.mark.parametrize("column", ["age", "sex"])
def test_a_column_that_one_file_has_lost_is_refused(in_empty, pair, column):
    people = pair[1].copy()
    people.loc[:199, column] = ""
    with pytest.raises(fuaudit.InputError, match=f"forget set: column '{column}' is empty"):
        case_of(pair, people)


def test_groups_are_told_apart_as_written_in_every_file(in_empty, pair):
    names = [f"{n // 2:05}" if n % 2 else str(n // 2) for n in range(len(pair[1]) - 1)]
    case = case_of(pair, pair[1].assign(person=[*names, "A17"]), group="person")
    assert len(np.unique(case.sets.people)) == len(pair[1])


@pytest.mark.parametrize("pair", ["numbered"], indirect=True)
def test_a_list_of_columns_settles_numbered_categories(in_empty, pair):
    (in_empty / "inputs.txt").write_text("\n".join(COLUMNS[:-1]))
    case = case_of(pair, pair[1], columns="inputs.txt")
    np.testing.assert_allclose(case.sets.records.x, pair[2], atol=1e-5)

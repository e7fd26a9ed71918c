import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuaudit import InputError
from fuaudit.data.partitions import Role, split_data
from fuaudit.data.readers import read_data
from fuaudit.data.requests import Scope, resolve_request, scopes_of

ADULT = read_data("adult")
TABLE, RICH = ADULT.features, (ADULT.labels == ">50K").to_numpy()
SPLIT = split_data(ADULT, "iid", 10, 10000, 0)
TRAINING = SPLIT.role == Role.TRAIN


def rows(*terms, split=SPLIT):
    return resolve_request(terms, ADULT, split, 0).rows.tolist()


@given(st.sampled_from(["iid", "dirichlet:2"]), st.integers(1, 12), st.integers(0, 99))
def test_a_split_gives_every_client_training_and_unseen_records(partition, clients, seed):
    split = split_data(ADULT, partition, clients, 6000, seed)
    assert [len(split.rows(role)) for role in Role] == [6000, 8100, 8100, 1800, 0]
    assert sorted(np.concatenate(list(split.clients().values()))) == list(split.rows(Role.TRAIN))
    assert set(split.client[split.rows(Role.HOLDOUT)]) == set(split.clients()) == {*range(clients)}


def test_dirichlet_clients_are_skewed_and_iid_ones_are_not():
    def spread(partition):
        clients = split_data(ADULT, partition, 10, 10000, 0).clients()
        return np.std([RICH[rows].mean() for rows in clients.values()])

    assert spread("iid") < 0.03 < 0.15 < spread("dirichlet:0.5")


def test_clients_by_column_are_named_and_compared_only_with_their_own_unseen_records():
    split = split_data(ADULT, "by:Race", None, 10000, 0)
    request = resolve_request(["client:black"], ADULT, split, 0)
    assert set(TABLE["race"][request.rows]) == {"Black"}
    assert ((request.kind >= 0) == (TABLE["race"] == "Black")).all()
    assert rows("client:2", split=split) == request.rows.tolist()


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        (["client:3"], SPLIT.client == 3),
        (["class:>50K"], RICH),
        (["client:3,class:>50K"], (SPLIT.client == 3) & RICH),
        (["client:3", "client:4"], np.isin(SPLIT.client, [3, 4])),
        (["where:education=bachelors"], TABLE["education"] == "Bachelors"),
        (["where:income=<=50K"], ~RICH),
        (["where:income == '>50K'"], RICH),
        (
            ["where:hours-per-week >= 60 and sex != Male or age<18"],
            (TABLE["hours-per-week"] >= 60) & (TABLE["sex"] != "Male") | (TABLE["age"] < 18),
        ),
    ],
)
def test_a_request_names_these_training_rows(terms, expected):
    assert rows(*terms) == np.flatnonzero(expected & TRAINING).tolist()


def test_a_random_share_is_of_what_the_other_parts_leave():
    assert len(rows("random:0.05")) == 500
    assert len(rows("random:0.1,client:3")) == 100
    assert set(rows("random:0.1,client:3")) < set(rows("client:3"))


@pytest.mark.parametrize(
    "form", ["{}\n{}\n{}\n", "\ufeffrow\r\n{}\r\n\r\n{}\r\n{}", "[{}, {}, {}]"]
)
def test_listed_rows_that_never_trained_are_counted_and_kept_out_of_the_audit(tmp_path, form):
    first, second, unseen = *SPLIT.rows(Role.TRAIN)[:2], SPLIT.rows(Role.SHADOW)[0]
    (tmp_path / "rows.txt").write_text(form.format(first, second, unseen))
    request = resolve_request([f"rows:{tmp_path / 'rows.txt'}"], ADULT, SPLIT, 0)
    assert (request.rows.tolist(), request.never_trained) == ([first, second], 1)
    assert request.kind[unseen] == -1


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        ("client:10", "0 to 9"),
        ("person:1", "not a request"),
        ("class:rich", "Its values"),
        ("random:2", "between 0 and 1"),
        ("rows:absent.txt", "no such file"),
        ("where:age>200", "none of"),
        ("where:age>0", "every training record"),
        ("where:sex!=Mael", "Its values"),
        ("where:sex>3", "compares numbers"),
        ("where:__import__('os').getcwd()", "no comparison"),
    ],
)
def test_a_bad_request_is_refused(term, cause):
    with pytest.raises(InputError, match=cause):
        rows(term)


def test_a_scope_follows_from_the_rows_and_not_from_the_wording():
    def scopes(term):
        kept = np.setdiff1d(np.concatenate([*SPLIT.clients().values()]), rows(term))
        return scopes_of(np.array(rows(term)), kept, SPLIT.client, RICH) - {Scope.RECORDS}

    assert scopes("client:1") == {Scope.CLIENT}
    assert scopes("where:income=>50K") == {Scope.CLASS}
    assert scopes("client:1,class:>50K") == set()

"""Whatever is typed, our parsers give a result or an InputError, which is exit 2."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomlkit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fuaudit.cli.app import run
from fuaudit.cli.flags import assignments
from fuaudit.data.partitions import Role, split_data
from fuaudit.data.readers import read_data
from fuaudit.data.requests import resolve_request
from fuaudit.errors import InputError
from fuaudit.models.specs import for_data
from fuaudit.settings import Settings
from fuaudit.settings_file import read_settings, refuse_loosening
from fuaudit.simulation.defenses import DEFENSES, parse_defenses
from fuaudit.simulation.engine.devices import resolve_device
from fuaudit.simulation.families import FAMILIES, family_of, options_of
from fuaudit.simulation.federated.schemes import parse_scheme
from fuaudit.simulation.unlearners import UNLEARNERS, create_unlearner

many = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "1e9", "1e999", "nan", "inf", "1,5", "²", "٣", "9" * 30]
MARKS = [*":,=()'\" .-+<>!/\\\n\0", "", "", " and ", " or ", " in ", ">=", "!="]
TABLE = pd.DataFrame({"age": range(90), "job": ["cook", "none", "a b"] * 30, "y": [0, 1] * 45})


def typed(*words):
    """Mostly the right words, in any order and with any punctuation."""
    part = st.sampled_from([*words, *NUMBERS, *MARKS]) | st.text(max_size=2)
    tail = st.lists(part, max_size=6).map("".join)
    return st.tuples(st.sampled_from([*words, ""]), tail).map("".join)


@pytest.fixture(scope="module")
def data():
    return read_data(TABLE, "y")


@many
@given(
    st.lists(
        typed("client:", "class:", "random:", "rows:", "where:", "where:age", "job", "ids.txt"),
        min_size=1,
        max_size=2,
    )
)
def test_requests(in_empty, data, terms):
    Path("ids.txt").write_text("1\n2\n40\n")
    split = split_data(data, "iid", 3, 45, 0)
    with suppress(InputError):
        rows = resolve_request(terms, data, split, 0).rows
        assert 0 < len(rows) < 45
        assert np.all(split.role[rows] == Role.TRAIN)


@many
@given(typed("iid", "dirichlet:", "by:", "job", "age"))
def test_partitions(data, text):
    with suppress(InputError):
        assert sum(map(len, split_data(data, text, None, 45, 0).clients().values())) == 45


@many
@given(typed(*(f"{name}:" for name in DEFENSES)))
def test_defenses(text):
    stages = "outputs", "training", "release", "client"
    with suppress(InputError):
        found = parse_defenses([text], *stages)
        assert parse_defenses([str(defense) for defense in found], *stages) == found


@many
@given(typed("mlp:", "cnn:", "text:", "knot:", "fedwiper:", "cuda:", "cpu", "k=", *FAMILIES))
def test_models_schemes_and_devices(text):
    def parse_model(spec):
        return options_of(kind, spec) if (kind := family_of(spec)) else for_data(spec, (4,), 2)

    for parse in (parse_scheme, resolve_device, parse_model):
        with suppress(InputError):
            assert parse(text) is not None


@many
@given(st.sampled_from([*UNLEARNERS]), st.data())
def test_a_methods_settings(in_empty, name, drawn):
    keys = [f"{field.alias}=" for field in UNLEARNERS[name].model_fields.values()]
    with suppress(InputError):
        chosen = assignments("--set", [drawn.draw(typed(*keys, "true"))])
        assert create_unlearner(name, chosen).name == name


VALUES = st.recursive(
    st.booleans()
    | st.integers()
    | st.floats()
    | st.dates()
    | typed("ray://", "10m", "a.py:f", ".."),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=3,
)
KEYS = [
    (table, field.alias)
    for table in ("data", "model", "training", "audit", "limits")
    for field in type(getattr(Settings(), table)).model_fields.values()
]


@settings(many, max_examples=600)
@given(st.sampled_from([*KEYS, ("methods", "ofu"), ("format", ""), ("audit", "")]), VALUES)
def test_settings(in_empty, place, value):
    path, (table, key) = Path("fuaudit.toml"), place
    path.write_text(tomlkit.dumps({table: {key: value} if key else value}))
    with suppress(InputError):
        found = read_settings(path)
        refuse_loosening(found, path)
        assert found.audit.gate
        assert found.limits.influence <= Settings().limits.influence


@many
@given(
    st.sampled_from(
        ["--limit", "--shadows", "--budget", "--workers", "--json", "--report", "--dir"]
    ),
    typed("influence=", "ray", "10m", "a.html").filter(lambda value: "\0" not in value),
)
def test_options_of_an_audit_that_has_no_files(in_empty, option, value):
    assert run(["attack", "old.pt", "new.pt", f"{option}={value.lstrip('/.')}", "--quiet"]) == 2

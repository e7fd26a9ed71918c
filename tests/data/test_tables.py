import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuaudit import InputError
from fuaudit.data.conditions import matching
from fuaudit.data.encoding import encode_array, fit_encoding
from fuaudit.data.readers import read_data

CLEAN = "age,rate,job,outcome\n30,1.5,cook,yes\n41,,nurse,no\n52,20.25,cook,no\n63,-3,?,yes\n"
SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces": CLEAN.replace(",", ", "),
    "title": "Patients, by age\n\n" + CLEAN,
    "padded title": "Patients,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("no\n", "no\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header case": CLEAN.replace("age,rate,job,outcome", "AGE,Rate,JOB,Outcome"),
    "index": pd.read_csv(pd.io.common.StringIO(CLEAN)).to_csv(),
    "column order": pd.read_csv(pd.io.common.StringIO(CLEAN)).iloc[:, ::-1].to_csv(index=False),
    "missing as NA": CLEAN.replace(",,", ",NA,"),
}


def read(tmp_path, content, label="outcome", name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_data(tmp_path / name, label)


def test_a_table_is_standardised_and_one_hot(tmp_path):
    data = read(tmp_path, CLEAN)
    records = fit_encoding(data).encode(data)
    assert records.y.tolist() == [1, 0, 0, 1]
    np.testing.assert_allclose(records.x[:, 0], [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)
    assert records.x[1, 1] == 0
    assert records.x[:, 2:].tolist() == [[0, 1, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, form):
    clean, saved = read(tmp_path, CLEAN), read(tmp_path, SAVED[form])
    encoding = fit_encoding(clean)
    assert encoding.encode(saved).x.tolist() == encoding.encode(clean).x.tolist()
    assert saved.sha256 == clean.sha256


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("age,outcome\n", "no records"),
        (CLEAN + "70,1", "cut off"),
        (CLEAN.replace("outcome", "result"), "no column 'outcome'"),
        (CLEAN.replace("rate", "age"), "more than one column"),
        (CLEAN.replace("cook,yes", "cook,"), "no label"),
        (CLEAN.replace("1.5", "inf"), "infinite"),
        (CLEAN.replace("30", '"1,234"'), "two ways"),
        (CLEAN.replace("1.5", "$1.5"), "unit"),
        (CLEAN + "".join(f"{n},1,cook,no\n" for n in range(20)) + "3O,1,cook,no", "among numbers"),
        (CLEAN.replace("cook", "chéf").encode("latin-1"), "UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"table.csv.*{cause}"):
        read(tmp_path, content)


def test_a_compressed_table_is_read_and_a_runaway_one_refused(tmp_path, monkeypatch):
    assert len(read(tmp_path, gzip.compress(CLEAN.encode()), name="t.csv.gz")) == 4
    monkeypatch.setattr("fuaudit.data.sizes.ANY_RATIO_BELOW", 1 << 20)
    with pytest.raises(InputError, match="limit"):
        read(tmp_path, gzip.compress(bytes(8 << 20)), name="t.csv.gz")


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.text('ab,;"\n é', max_size=6),
    st.sampled_from(",\t|"),
)
def test_what_pandas_writes_reads_back(tmp_path_factory, numbers, text, separator):
    table = pd.DataFrame({"value": numbers, "note": f"x{text}x", "outcome": 1})
    data = read(tmp_path_factory.mktemp("csv"), table.to_csv(sep=separator, index=False))
    assert data.features["value"].tolist() == numbers
    assert set(data.features["note"]) == {f"x{text}x"}


def test_long_identifiers_stay_exact(tmp_path):
    table = pd.DataFrame({"id": 1234567890123456000 + np.arange(4), "age": 1, "outcome": 1})
    for data in (read(tmp_path, table.to_csv(index=False)), read_data(table, "outcome")):
        assert matching(data, "id = 1234567890123456001").tolist() == [False, True, False, False]


def test_an_identifier_column_must_be_dropped():
    table = pd.DataFrame(
        {"id": [f"p{n}" for n in range(200)], "age": range(200), "y": [0, 1] * 100}
    )
    with pytest.raises(InputError, match="--drop 'id'"):
        fit_encoding(read_data(table))
    assert [column.name for column in fit_encoding(read_data(table), ["ID"]).columns] == ["age"]


def test_images_become_channels_first_in_the_unit_range():
    images = np.random.default_rng(0).integers(0, 256, (5, 8, 6, 3), np.uint8)
    np.testing.assert_allclose(encode_array(images)[:, 1], images[..., 1] / 255, atol=1e-7)
    assert encode_array(images[..., 0]).shape == (5, 1, 8, 6)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": np.ones((4, 2))}, "needs x and y"),
        ({"x": np.ones((4, 2)), "y": np.ones(3)}, "one label"),
        ({"x": np.full((4, 2), np.nan), "y": np.ones(4)}, "NaN"),
        ({"x": np.array([{}] * 4), "y": np.ones(4)}, "pickle"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz.*{cause}"):
        read_data(tmp_path / "bad.npz")

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from fuaudit import InputError
from fuaudit.data.cells import MISSING
from fuaudit.data.conditions import matching
from fuaudit.data.dataset import people_of
from fuaudit.data.encoding import encode_array, fit_encoding
from fuaudit.data.partitions import split_data
from fuaudit.data.readers import read_data
from fuaudit.data.requests import resolve_request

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
        (CLEAN.partition("\n")[2], "no header"),
        ("id\n1\n2\n3\n", "only one column"),
        ("outcome\nyes, twice\nno\nno\n", "only one column"),
        ("name\nyes\nno\nmaybe, later\n", "only one column"),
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
        fit_encoding(read(tmp_path, content))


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
        ({"x": np.array([{}] * 4), "y": np.ones(4)}, "Python objects"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=f"bad.npz.*{cause}"):
        read_data(tmp_path / "bad.npz")


CELLS = st.sampled_from(
    [
        *("7", "007", "-3", "1.5", "1,5", "1.234", "1,234", "1.234,5", "1 234", "2e3", "12e999"),
        *("\uff14\uff10", "\u0664", "1234567890123456789", "true", "inf", "$5", "", "NA", "None"),
        *("Male", "MALE", "V57", "outcome", "a;b", "2019-06-01"),
    ]
)


@settings(max_examples=120)
@given(st.lists(CELLS, min_size=1, max_size=3), st.data(), CELLS, st.sampled_from(",;"))
def test_changing_one_cell_changes_at_most_that_record_or_is_refused(
    tmp_path_factory, usual, drawn, new, separator
):
    def others_as_read(cells):
        table = pd.DataFrame({"value": cells, "age": 30, "outcome": "yes"})
        try:
            data = read(folder, table.to_csv(sep=separator, index=False))
            column = data.inputs([])["value"].drop(index=at)
        except InputError:
            return None
        return [None if str(cell).lower() in MISSING else cell for cell in column]

    folder = tmp_path_factory.mktemp("csv")
    cells = drawn.draw(st.lists(st.sampled_from(usual), min_size=2, max_size=14))
    at = drawn.draw(st.integers(0, len(cells) - 1))
    old, changed = others_as_read(cells), others_as_read([*cells[:at], new, *cells[at + 1 :]])
    assert old is None or changed is None or old == changed


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["\uff14\uff10", "31", "52"], "record 1, in other digits"),
        (["1.234", "2.345", "1,5"], "record 1, which reads two ways"),
        (["0", "0", "O"], "'O' in record 3, among numbers"),
    ],
)
def test_a_cell_that_would_decide_for_its_column_is_named(cells, cause):
    data = read_data(pd.DataFrame({"value": cells, "age": 1, "y": 1}))
    with pytest.raises(InputError, match=cause):
        data.inputs([])
    assert [*data.inputs(["value"])] == ["age"]


def test_json_lines_read_like_the_same_table_as_csv(tmp_path):
    lines = pd.read_csv(pd.io.common.StringIO(CLEAN)).to_json(orient="records", lines=True)
    for name, content in {
        "t.jsonl": lines + "\n",
        "t.jsonl.gz": gzip.compress(lines.encode()),
    }.items():
        assert read(tmp_path, content, name=name).sha256 == read(tmp_path, CLEAN).sha256
    for line, cause in {
        '{"age": [1]}': "line 5 is no flat",
        '{"age": ': "line 5 is not JSON",
    }.items():
        with pytest.raises(InputError, match=cause):
            read(tmp_path, lines + line, name="t.jsonl")


@pytest.mark.parametrize("kind", ["numbers", "texts", "prefixes"])
def test_a_parquet_file_is_measured_as_it_unpacks(tmp_path, monkeypatch, kind):
    column = np.zeros(1 << 20) if kind == "numbers" else ["x" * 4096] * 2048
    delta = {"use_dictionary": False, "column_encoding": {"a": "DELTA_BYTE_ARRAY"}}
    path, table = tmp_path / "t.parquet", pd.DataFrame({"a": column, "y": True})
    table.to_parquet(path, **delta if kind == "prefixes" else {})
    assert len(read_data(path)) == len(column)
    monkeypatch.setattr("fuaudit.data.sizes.ANY_RATIO_BELOW", 4 << 20)
    monkeypatch.setattr(pd, "read_parquet", None)
    with pytest.raises(InputError, match="200 times its size"):
        read_data(path)


PEOPLE = """id,joined,price,outcome
7,2019-05-31 23:00,1.50,a
00007,2019-06-01 08:30,2.00,b
12e4,01.07.2019,1.50,a
120000,,3.25,b
"""


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("id = 7", [0]),
        ("id = 7.0", [0]),
        ("id = 00007", [1]),
        ("id != 00007", [0, 2, 3]),
        ("id = 120000", [3]),
        ("id in ids.txt", [1, 2]),
        ("id > 100", [2, 3]),
        ("price = 1.5", [0, 2]),
        ("joined < 2019-06-01", [0]),
        ("joined <= 2019-06-01", [0, 1]),
        ("joined = 2019-06-01", [1]),
        ("joined > 2019-06-01 08:00", [1, 2]),
        ("joined > 2019-06-30", [2]),
    ],
)
def test_identifiers_are_text_and_dates_are_dates(in_empty, condition, rows):
    (in_empty / "ids.txt").write_text("ID\n00007\n12E4\n")
    assert np.flatnonzero(matching(read(in_empty, PEOPLE), condition)).tolist() == rows


@pytest.mark.parametrize(
    ("content", "condition", "cause"),
    [
        (PEOPLE, "id = 007", "no record has id = '007'"),
        (PEOPLE.replace("\n7,", "\n8,"), "id = 7", "no record has id = '7'"),
        (PEOPLE.replace("01.07.", "01/07/"), "joined < 2019-06-01", "record 3.*two ways"),
        (PEOPLE, "joined < 2019-13-01", "no date"),
    ],
)
def test_a_condition_that_could_name_the_wrong_people_is_refused(
    tmp_path, content, condition, cause
):
    with pytest.raises(InputError, match=cause):
        matching(read(tmp_path, content), condition)


def test_clients_and_groups_tell_007_from_7():
    data = read_data(pd.DataFrame({"site": ["7", "007", "10", "7.0"] * 20, "y": 1}))
    split = split_data(data, "by:site", None, 40, 0)
    assert (split.names, split.client[:4].tolist()) == (["007", "7", "10"], [1, 0, 2, 1])
    assert set(resolve_request(["client:007"], data, split, 0).rows % 4) == {1}
    assert people_of(data, "site")[:4].tolist() == [0, 1, 2, 0]


def test_linked_image_folders_are_read_once(tmp_path):
    for place in ("images/a", "images/b", "elsewhere"):
        (tmp_path / place).mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / place / "1.png")
    (tmp_path / "images/b/more").symlink_to("../../elsewhere")
    assert read_data(tmp_path / "images").labels.tolist() == ["a", "b", "b"]
    (tmp_path / "elsewhere/back").symlink_to("../images")
    with pytest.raises(InputError, match=r"back: is the same folder"):
        read_data(tmp_path / "images")


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_are_read_where_the_column_shows_their_order(form):
    days = pd.date_range("2019-05-01", periods=60).strftime(form)
    data = read_data(pd.DataFrame({"joined": days, "y": 1}))
    assert np.flatnonzero(matching(data, "joined < 2019-06-01")).tolist() == [*range(31)]


def test_one_odd_cell_changes_no_other_match(in_empty):
    table = pd.DataFrame(
        {"id": ["aB1", "Ab1", "cd2"], "when": ["2019-06-01 08:00", "unknown", "2019-06-01"], "y": 1}
    )
    (in_empty / "ids.txt").write_text("aB1\nCD2")
    for condition in ("id in ids.txt", "when = 2019-06-01"):
        assert matching(read_data(table), condition).tolist() == [True, False, True]
    with pytest.raises(InputError, match="two ways"):
        matching(
            read_data(table.assign(when=["06.13.2019", "01.12.2019", ""])), "when < 2019-06-01"
        )
    with pytest.raises(InputError, match="lost digits"):
        matching(read_data(table.assign(id=[1.5e18, None, 1])), "id = 1500000000000000000")

import struct

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
import torchvision
from PIL import Image

import fuaudit
from fuaudit import InputError
from fuaudit.data.encoding import fit_encoding
from fuaudit.data.readers import read_data

X = np.random.default_rng(0).integers(0, 256, (6, 5, 5), np.uint8)
Y = np.array([0, 0, 1, 1, 2, 2])
TABLE = pd.DataFrame(
    {"age": [1, 2.5, None, 4], "job": ["a", "b", "", "NA"], "y": [True, False] * 2}
)


def folder(path):
    for at, (image, label) in enumerate(zip(X, Y, strict=True)):
        (path / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path / "images" / str(label) / f"{at}.PNG")
    (path / "images" / "0" / "._0.png").write_bytes(b"resource fork")
    return path / "images"


class Pictures(torch.utils.data.Dataset):
    def __len__(self):
        return len(Y)

    def __getitem__(self, at):
        return Image.fromarray(X[at]), int(Y[at])


def written(write, name):
    return lambda path: (write(path / name), path / name)[1]


ARRAYS = {
    "npz": written(lambda p: np.savez(p, X=X, y=Y), "a.npz"),
    "one-hot": written(lambda p: np.savez(p, x=X, y=np.eye(3)[Y]), "a.npz"),
    "float labels": written(lambda p: np.savez(p, x=X, y=Y[:, None] * 1.0), "a.npz"),
    "npy": written(lambda p: (np.save(p, X), np.save(p.with_name("a_y.npy"), Y)), "a_x.npy"),
    "pt": written(lambda p: torch.save((torch.tensor(X), torch.tensor(Y)), p), "a.pt"),
    "safetensors": written(
        lambda p: safetensors.numpy.save_file({"x": X, "y": Y}, p), "a.safetensors"
    ),
    "folder": folder,
    "tensors": lambda _: (torch.tensor(X)[:, None] / 255, torch.tensor(Y)),
    "data set": lambda _: Pictures(),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_images_read_alike_in_every_form(tmp_path, form):
    data = read_data(ARRAYS[form](tmp_path))
    records = fit_encoding(data).encode(data)
    np.testing.assert_allclose(records.x[:, 0], X / 255, atol=1e-7)
    assert records.y.tolist() == Y.tolist()


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame([["Notes", "none"], ["by", "us"]]).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="Records", startrow=3, startcol=1)
        book.sheets["Records"]["A1"] = "A title"


TABLES = {
    "tsv": written(lambda p: TABLE.to_csv(p, sep="\t"), "t.tsv.xz"),
    "zip": written(lambda p: TABLE.to_csv(p, index=False), "t.csv.zip"),
    "parquet": written(lambda p: TABLE.astype({"job": "category"}).to_parquet(p), "t.parquet"),
    "excel": written(workbook, "t.xlsx"),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_reads_alike_in_every_form(tmp_path, form):
    assert read_data(TABLES[form](tmp_path), "y").sha256 == read_data(TABLE).sha256


def test_a_data_set_that_augments_is_refused():
    class Noisy(Pictures):
        def __getitem__(self, at):
            return torch.rand(3), 0

    with pytest.raises(InputError, match="augmentation"):
        read_data(Noisy())


def test_torchvisions_data_sets_are_read_by_name(tmp_path, monkeypatch):
    raw = tmp_path / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    for part, count in [("train", 6), ("t10k", 2)]:
        images = struct.pack(">4i", 2051, count, 5, 5) + X[:count].tobytes()
        (raw / f"{part}-images-idx3-ubyte").write_bytes(images)
        labels = struct.pack(">2i", 2049, count) + bytes(Y[:count].tolist())
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(labels)
    monkeypatch.setenv("FUAUDIT_DATA", str(tmp_path))
    monkeypatch.setattr(torchvision.datasets.MNIST, "download", lambda _: None)
    assert np.array_equal(read_data("fashion-mnist").features, X)
    assert len(read_data("torchvision:FashionMNIST:test")) == 2
    with pytest.raises(InputError, match="FUAUDIT_DATA"):
        read_data("torchvision:mnist")


def test_a_text_column_trains_the_text_model(in_empty):
    rng = np.random.default_rng(0)
    moods = rng.choice(["glad", "sad"], 600)
    texts = [
        f"So {mood}, w{a} w{b}"
        for mood, (a, b) in zip(moods, rng.integers(999, size=(600, 2)), strict=True)
    ]
    result = fuaudit.train(data=pd.DataFrame({"text": texts, "label": moods}), clients=2, rounds=3)
    assert (result.model, result.test_accuracy) == ("text", 1)

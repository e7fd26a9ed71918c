"""A model's inputs, back as the rows and texts that people read."""

import numpy as np
import pandas as pd

from fuaudit.arrays import Array
from fuaudit.data.dataset import Dataset
from fuaudit.data.encoding import Categories, Column, Numbers, Words
from fuaudit.data.words import words_by_number

DIGITS = 4


def decode_table(x: Array, columns: list[Column], public: Dataset) -> pd.DataFrame:
    """`public` records tell which columns hold whole numbers, and which word a hash stands for."""
    table, ends = {}, np.cumsum([column.width for column in columns])
    for column, end in zip(columns, ends, strict=True):
        inputs, known = x[:, end - column.width : end], public.column(column.name)
        if isinstance(column, Numbers):
            numbers = inputs[:, 0].astype(float) * column.scale + column.mean
            places = DIGITS - int(np.floor(np.log10(known.abs().max() or 1)))
            is_whole = (known.dropna() % 1 == 0).all()
            values = numbers.round().astype(np.int64) if is_whole else numbers.round(places)
        elif isinstance(column, Categories):
            likeliest = np.array(column.categories)[inputs.argmax(1)]
            values = np.where(inputs.max(1) > 0.5, likeliest, "")
        elif isinstance(column, Words):
            words = words_by_number(known)
            texts = [" ".join(words.get(n, "[?]") for n in row if n) for row in inputs.tolist()]
            values = np.array(texts)
        else:
            continue
        table[column.name] = values
    return pd.DataFrame(table)

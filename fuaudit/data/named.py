"""Data and code that the caller named. Nothing that was merely found may be passed here."""

from collections.abc import Callable
from typing import Any

from fuaudit.data.dataset import Dataset
from fuaudit.data.readers import Source, is_name, read_data
from fuaudit.usercode import load_code, names_code, running


def read_named(source: Source, label: str | None, name: str) -> Dataset:
    """As `read_data`, and also from a function that returns the data."""
    if isinstance(source, str) and names_code(source) and not is_name(source):
        factory = load_code(source)
        with running(source):
            return read_data(factory() if callable(factory) else factory, label, source)
    return read_data(source, label, name)


def function(spec: str | Callable[..., Any] | None) -> Callable[..., Any] | None:
    return load_code(spec) if isinstance(spec, str) else spec

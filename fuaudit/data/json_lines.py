"""JSON Lines: one object a line, whose keys are the columns."""

import json
from pathlib import Path

import pandas as pd

from fuaudit.data.sizes import check_values, unpacked_bytes
from fuaudit.data.tables import Table, tidy
from fuaudit.errors import InputError

SUFFIXES = {".jsonl", ".ndjson"}


def read_json_lines(path: Path) -> Table:
    records, names = [], dict[str, None]()
    # Numbers stay text, so that they are read by the same rules as in any other table.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str)
    for number, line in enumerate(unpacked_bytes(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line.decode("utf-8-sig"))
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}: line {number} is not JSON ({error.msg}). Save one object a line."
            ) from error
        if not isinstance(record, dict) or any(isinstance(v, dict | list) for v in record.values()):
            raise InputError(
                f"{path}: line {number} is no flat object. Give each column a key, with one "
                "number or text."
            )
        records.append(record)
        names |= dict.fromkeys(record)
    check_values(str(path), len(records), len(names))
    return tidy(str(path), [*names], pd.DataFrame(records, columns=[*names], dtype=object))

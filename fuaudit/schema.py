"""Base classes for what users set and what they get back."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fuaudit.errors import InputError, some


def _hyphenated(name: str) -> str:
    return name.replace("_", "-")


class Options(BaseModel):
    """Settings, spelt with hyphens or underscores. A misspelt name is an error."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=_hyphenated,
        populate_by_name=True,
        defer_build=True,
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = []
            for fault in error.errors():
                where = ".".join(_hyphenated(str(part)) for part in fault["loc"])
                if fault["type"] != "extra_forbidden":
                    cause = fault["msg"].removeprefix("Value error, ")
                    faults.append(f"{where} = {fault['input']!r:.60} is not valid ({cause})")
                    continue
                owner: Any = cls
                for part in fault["loc"][:-1]:
                    owner = owner.model_fields[str(part).replace("-", "_")].annotation
                known = some(map(_hyphenated, owner.model_fields), 40) or "none"
                faults.append(f"{where} is not a setting (there are: {known})")
            raise InputError(f"{source}: {'; '.join(faults)}. Correct it.") from error

    def given(self) -> dict[str, Any]:
        """The settings that were set, not defaulted."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    def under(self, overrides: Mapping[str, Any], source: object = "Options") -> Self:
        """These settings, with `overrides` winning wherever they are not None."""
        chosen = {k.replace("-", "_"): v for k, v in overrides.items() if v is not None}
        return self.parse(self.given() | chosen, source)


class Result(BaseModel):
    """What a command returns. Values that are undefined or infinite are null in JSON."""

    model_config = ConfigDict(
        frozen=True, populate_by_name=True, serialize_by_alias=True, defer_build=True
    )

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


class Versioned(Result):
    """A result that is written by itself."""

    schema_version: int = Field(default=1, alias="schema")

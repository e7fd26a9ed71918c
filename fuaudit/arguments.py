"""What one call was given, and the settings that it comes to over `fuaudit.toml`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic.fields import FieldInfo

from fuaudit.files import SETTINGS_FILE, PathLike
from fuaudit.schema import Option, Options
from fuaudit.settings import (
    SETS,
    AuditOptions,
    DataOptions,
    Limits,
    ModelOptions,
    Settings,
    TrainingOptions,
)

SECTIONS: dict[str, type[Options]] = {
    "data": DataOptions,
    "model": ModelOptions,
    "training": TrainingOptions,
    "audit": AuditOptions,
}
# In Python these also take objects, such as a data frame or a function.
OBJECTS = {
    "data",
    "forget",
    *SETS,
    "candidates",
    "model",
    "init",
    "transform",
    "trainer",
    "unlearner",
}
Force = Annotated[bool, Option("", "Replace a checkpoint, or a file that fuaudit did not write.")]


def options_of(section: type[Options]) -> Iterator[tuple[str, FieldInfo, Option]]:
    for name, field in section.model_fields.items():
        yield from ((name, field, item) for item in field.metadata if isinstance(item, Option))


@dataclass(frozen=True)
class Arguments:
    keywords: Mapping[str, Any]
    """The settings that the caller gave, none of them None."""
    limits: Annotated[
        Mapping[str, object] | None,
        Option("CHECK=VALUE", "A check's limit.", repeats=True, flag="limit"),
    ] = None
    config: Annotated[
        PathLike | None, Option("FILE", "Settings that you trust. Default: fuaudit.toml.")
    ] = None
    dir: Annotated[
        PathLike | None,
        Option("DIR", "The folder. Default: the first checkpoint's, or else this one."),
    ] = None
    device: Annotated[str, Option("NAME", "auto (default), cpu or cuda[:N].")] = "auto"
    force: Force = False
    checkpoint: object = None
    """The first one, beside which the settings are looked for."""

    @classmethod
    def of(cls, options: Mapping[str, Any], checkpoint: object = None) -> Self:
        keywords = {name: value for name, value in options.items() if value is not None}
        general = {f.name: keywords.pop(f.name) for f in fields(cls) if f.name in keywords}
        return cls(keywords, **general, checkpoint=checkpoint)

    def including(self, **keywords: Any) -> Self:
        more = {name: value for name, value in keywords.items() if value is not None}
        return replace(self, keywords={**self.keywords, **more})

    @property
    def folder(self) -> Path:
        if not self.dir and isinstance(self.checkpoint, str | os.PathLike):
            return Path(self.checkpoint).parent
        return Path(self.dir or "")

    @cached_property
    def objects(self) -> dict[str, Any]:
        """Those that are in memory, and so have no place in settings."""
        return {name: value for name, value in self.keywords.items() if _is_object(name, value)}

    @cached_property
    def found(self) -> Settings:
        """The file's settings, before any keyword overrides them."""
        # That knows every reader's kind of name, and `--help` must not wait for the readers.
        from fuaudit.settings_file import read_settings, settings_in

        if self.config:
            return read_settings(Path(self.config))
        return settings_in(self.folder, [v for v in self.keywords.values() if isinstance(v, str)])

    @cached_property
    def settings(self) -> Settings:
        return with_keywords(self.found, self.keywords)

    def audit_limits(self) -> Limits:
        """It refuses a file that was merely found, and would weaken the audit."""
        if not self.config:
            self.found.refuse_loosening(self.folder / SETTINGS_FILE)
        limits = self.found.limits.tightened(self.settings.audit.preset)
        return limits.under(self.limits or {}, "--limit")


def with_keywords(settings: Settings, keywords: Mapping[str, Any]) -> Settings:
    plain = {
        keyword: os.fspath(value) if isinstance(value, os.PathLike) else value
        for keyword, value in keywords.items()
        if not _is_object(keyword, value)
    }
    if isinstance(plain.get("classes"), list | tuple):
        plain["classes"] = [str(name) for name in plain["classes"]]
    sections = {}
    for table, section in SECTIONS.items():
        keyword_of = {name: option.keyword for name, _, option in options_of(section)}
        given = {name: plain.get(keyword_of.get(name) or name) for name in section.model_fields}
        sections[table] = getattr(settings, table).under(given)
    return settings.under(sections)


def _is_object(keyword: str, value: object) -> bool:
    if isinstance(value, list | tuple):
        return keyword in OBJECTS and not all(isinstance(item, str) for item in value)
    return keyword in OBJECTS and not isinstance(value, str | os.PathLike | None)

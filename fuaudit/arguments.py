"""What one call was given, and the settings that it comes to over `fuaudit.toml`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from fuaudit.files import SETTINGS_FILE
from fuaudit.options import SECTIONS, SETS, General, options_of
from fuaudit.settings import (
    Limits,
    Settings,
)
from fuaudit.settings_file import read_settings, refuse_loosening, settings_in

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


@dataclass(frozen=True)
class Arguments(General):
    keywords: Mapping[str, Any]
    """The settings that the caller gave, none of them None."""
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
        if self.config:
            return read_settings(Path(self.config))
        return settings_in(self.folder, [v for v in self.keywords.values() if isinstance(v, str)])

    @cached_property
    def settings(self) -> Settings:
        return with_keywords(self.found, self.keywords)

    def audit_limits(self) -> Limits:
        """It refuses a file that was merely found, and would weaken the audit."""
        if not self.config:
            refuse_loosening(self.found, self.folder / SETTINGS_FILE)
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
        given = {name: plain.get(keyword_of.get(name) or name) for name in section.__annotations__}
        sections[table] = getattr(settings, table).under(given)
    return settings.under(sections)


def _is_object(keyword: str, value: object) -> bool:
    if isinstance(value, list | tuple):
        return keyword in OBJECTS and not all(isinstance(item, str) for item in value)
    return keyword in OBJECTS and not isinstance(value, str | os.PathLike | None)

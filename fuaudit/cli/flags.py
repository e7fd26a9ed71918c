"""Makes a command of a Python function, from the options that the function declares."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any, get_args

import typer
from typer.core import TyperCommand

from fuaudit.api.declaration import flag_of, option_of
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import Output
from fuaudit.errors import InputError

MAIN = "Main options"
TOPICS = {
    "data": "Records",
    "model": "Model",
    "training": "Training",
    "probe": "The update and the probe",
    "audit": "Audit",
    "general": "General",
    "output": "Output",
}
# Typer converts these, and any other option arrives as text.
CONVERTED = (int, int | None, Path | None, list[Path] | None, tuple[Path, Path] | None)


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        records: dict[str, list[Any]] = {title: [] for title in (MAIN, *TOPICS.values())}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or TOPICS["general"]
            if parameter.param_type_name == "option":
                usage = f"{parameter.opts[0]} {parameter.metavar or ''}".strip()
                records[title].append(
                    (usage, getattr(parameter, "help", "") + " Required." * parameter.required)
                )
        for title in filter(records.get, records):
            with formatter.section(title):
                formatter.write_dl(records[title])


def as_command(
    function: Callable[..., Any], show: Callable[..., int | None], main: Sequence[str]
) -> Callable[..., None]:
    """`show` gets a call of `function`, the `Output` and its options, and gives the exit code."""
    taken = signature(function).parameters
    _, _, *shown = signature(show).parameters.values()
    topics = {p.name: (*get_args(p.annotation)[2:], None)[0] for p in taken.values()}
    parameters = {p.name: p for p in (*shown, *signature(Output).parameters.values())}

    def command(**given: Any) -> None:
        output = Output(**{field.name: given[field.name] for field in fields(Output)})
        values = {name: _value(taken[name], given[name]) for name in taken}
        keywords = {name: value for name, value in values.items() if value is not None}

        def call() -> Any:
            with showing_progress(output.quiet):
                return function(**keywords)

        raise typer.Exit(show(call, output, **{p.name: given[p.name] for p in shown}) or 0)

    topics |= dict.fromkeys(parameters, "output") | dict.fromkeys(main)
    flags = [
        _flag(p, TOPICS.get(topics[name] or "", MAIN))
        for name, p in {**taken, **parameters}.items()
    ]
    vars(command)["__signature__"] = Signature(flags)
    command.__doc__ = (function.__doc__ or "").partition("Args:")[0]
    return command


def _flag(parameter: Parameter, topic: str) -> Parameter:
    option, kind = option_of(parameter), get_args(parameter.annotation)[0]
    default = ... if parameter.default is Parameter.empty else None
    help = option.help + " Repeatable." * option.repeats
    shown: dict[str, Any] = {"metavar": option.metavar or None, "help": help, "show_default": False}
    if option.is_positional:
        shown["metavar"] = option.metavar if default else f"[{option.metavar}]"
        declared = typer.Argument(default, **shown)
    else:
        declared = typer.Option(
            False if kind is bool else default, flag_of(parameter), **shown, rich_help_panel=topic
        )
    if kind is not bool and kind not in CONVERTED:
        kind = list[str] if option.repeats else str
    return Parameter(parameter.name, Parameter.KEYWORD_ONLY, default=declared, annotation=kind)


def _value(parameter: Parameter, given: Any) -> Any:
    """None for a flag that was left out, so that the settings file can say."""
    option = option_of(parameter)
    if isinstance(given, bool):
        return not parameter.default if given else None
    if not given or "=" not in option.metavar:
        return given
    return assignments(flag_of(parameter), given)


def assignments(flag: str, texts: Sequence[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    for name, equals, _ in pairs:
        if not equals:
            raise InputError(f"{flag} {name}: write it as NAME=VALUE.")
    return {name.strip(): value.strip() for name, _, value in pairs}

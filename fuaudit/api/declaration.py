"""Gives a function the shared options that it names, in its signature and in its docstring."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from inspect import Parameter, cleandoc, signature
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec, TypeVar, get_args

from fuaudit.errors import tracking_inputs
from fuaudit.files import PathLike
from fuaudit.options import PREPROCESSING, RECIPE, SECTIONS, SETS, General, Option, options_of

if TYPE_CHECKING:
    from fuaudit.arguments import Arguments

P = ParamSpec("P")
T = TypeVar("T")

FEDERATION = ("clients", "rounds", "partition", "train_size", *RECIPE)
NEW_RUN = ("data", "label", "drop", "model", *FEDERATION, "participation", "scheme", "history")
RECORDS = ("forget", *SETS, "group", "data", "label", "drop")
PAIR = (*RECORDS, "model", *PREPROCESSING, "init", *FEDERATION, "trainer")
COMMON = ("config", "dir", "seed", "device")
RAISES = "Raises:\n    InputError: For whatever the command would exit 2 for. It names the remedy."


def _parameters_of(section: type, topic: str) -> Iterator[Parameter]:
    for name, value, option in options_of(section):
        # The settings convert and check their own values, and have their own defaults.
        default = True if value is True else None
        annotation = Annotated[bool, option, topic] if default else Annotated[Any, option, topic]
        yield Parameter(
            option.keyword or name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )


def _shared() -> dict[str, Parameter]:
    found = [p for table, section in SECTIONS.items() for p in _parameters_of(section, table)]
    general = signature(General).parameters.values()
    found += [p.replace(annotation=Annotated[p.annotation, "general"]) for p in general]
    return {parameter.name: parameter for parameter in found}


SHARED: Mapping[str, Parameter] = _shared()


def option_of(parameter: Parameter) -> Option:
    option: Option = get_args(parameter.annotation)[1]
    return option


def flag_of(parameter: Parameter) -> str:
    name = option_of(parameter).flag or parameter.name.replace("_", "-")
    return f"--no-{name}" if parameter.default is True else f"--{name}"


def given(options: Mapping[str, Any], checkpoint: object = None) -> "Arguments":
    from fuaudit.arguments import Arguments

    return Arguments.of(options, checkpoint)


def takes(*shared: str | type) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """They arrive in `**options`, and any other keyword is a `TypeError`."""

    def declare(function: Callable[P, T]) -> Callable[P, T]:
        written = signature(function)
        parameters = [p for p in written.parameters.values() if p.kind != p.VAR_KEYWORD]
        for name in shared:
            parameters += [SHARED[name]] if isinstance(name, str) else _parameters_of(name, "probe")
        declared = written.replace(parameters=parameters)

        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            declared.bind(*args, **kwargs)
            with tracking_inputs():
                return function(*args, **kwargs)

        arguments = "".join(f"    {p.name}: {option_of(p).help}\n" for p in parameters)
        about, _, returns = cleandoc(function.__doc__ or "").partition("Returns:")
        call.__doc__ = f"{about}Args:\n{arguments}\nReturns:{returns}\n\n{RAISES}"
        vars(call)["__signature__"] = declared
        return call

    return declare


Before = Annotated[
    Any, Option("BEFORE", "The checkpoint from before the deletion.", is_positional=True)
]
After = Annotated[Any, Option("AFTER", "The checkpoint from after it.", is_positional=True)]
Method = Annotated[
    str | Callable[..., Any] | None,
    Option("NAME", "A name from `list`, or file.py:function, which runs that code."),
]
MethodSettings = Annotated[
    Mapping[str, object] | None,
    Option(
        "NAME=VALUE",
        "A method's setting; see `list`. In compare, METHOD.NAME.",
        repeats=True,
        flag="set",
    ),
]
Defenses = Annotated[str | Sequence[str] | None, option_of(SHARED["defense"])]
Out = Annotated[PathLike | None, Option("FILE", "Where to write the model, as .safetensors.")]

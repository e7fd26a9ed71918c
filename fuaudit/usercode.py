"""The one place where a user's own code is loaded: `file.py:name` or `package.module:name`."""

import ast
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial, reduce
from pathlib import Path
from typing import Any

import cloudpickle

from fuaudit.errors import InputError, reading

_SPEC = re.compile(r"(?P<module>.+?\.py|[\w.]{2,}):(?P<call>[^\W\d][\w.]*(?:\(.*\))?)", re.DOTALL)
_LIBRARIES = ("torchvision", "timm")
_NOT_MODULES = ("client", "class", "random", "rows", "where")


def names_code(spec: object) -> bool:
    """Arguments count as code too: they can make a library read files or download."""
    match = _SPEC.fullmatch(spec) if isinstance(spec, str) else None
    if match is None or match["module"].lower() in _NOT_MODULES:
        return False
    return match["module"] not in _LIBRARIES or "(" in match["call"]


def relocated(spec: str, move: Callable[[str], str]) -> str:
    """The same code, with its file's path changed."""
    match = _SPEC.fullmatch(spec)
    if match and match["module"].endswith(".py"):
        return f"{move(match['module'])}:{match['call']}"
    return spec


def same_code(spec: str, other: object) -> bool:
    def absolute(code: str) -> str:
        return relocated(code, lambda path: str(Path(path).resolve()))

    return isinstance(other, str) and absolute(spec) == absolute(other)


def split_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """`Net(64, classes=3)` as its name and its arguments, which must be literals."""
    name, bracket, rest = text.partition("(")
    try:
        call: Any = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return name, [ast.literal_eval(argument) for argument in call.args], keywords
    except (SyntaxError, ValueError, AttributeError) as error:
        raise InputError(
            f"{text}: arguments must be plain values, as in Net(64, activation='tanh')."
        ) from error


def literal(value: object) -> object:
    """Text from the command line as the number, list or truth value that it spells, if any."""
    if not isinstance(value, str):
        return value
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (SyntaxError, ValueError):
        return value


@contextmanager
def running(what: object, remedy: str = "Correct it.") -> Iterator[None]:
    """A user's code that fails, or exits, is bad input. What it prints stays out of the results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{what}: raised {type(error).__name__} ({cause}). {remedy}") from error


def wanted(function: Callable[..., Any], **offered: object) -> dict[str, Any]:
    """Those of the keywords that a user's function has a parameter for."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}


def load_code(spec: str) -> Callable[..., Any]:
    """Runs the module. Call it only for a spec from the command line or a named `--config`."""
    match = _SPEC.fullmatch(spec)
    if not match:
        raise InputError(f"{spec}: name code as file.py:name or package.module:name.")
    name, arguments, keywords = split_call(match["call"])
    remedy = "Correct it, and keep a script's own work under if __name__ == '__main__'."
    with running(spec, remedy):
        target: Any = reduce(getattr, name.split("."), _import(match["module"]))
        return partial(target, *arguments, **keywords) if arguments or keywords else target


def _import(module: str) -> Any:
    path = Path(module)
    if path.suffix != ".py":
        _search(Path.cwd())
        return importlib.import_module(module)
    with reading(path, "Python code"):
        _search(path.resolve().parent)
    spec: Any = importlib.util.spec_from_file_location(f"_fuaudit_user_{path.stem}", path)
    loaded = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    # A worker cannot import it by that name.
    cloudpickle.register_pickle_by_value(loaded)
    return loaded


def _search(folder: Path) -> None:
    # Last, so that a file that lies beside the user's cannot shadow a library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))

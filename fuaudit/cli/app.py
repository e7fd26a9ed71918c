"""The `fuaudit` command, and its exit codes."""

import gc
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, cast

import typer

from fuaudit import __version__
from fuaudit.cli.commands import COMMANDS
from fuaudit.cli.flags import GroupedCommand, as_command
from fuaudit.cli.outputs import clear_outputs
from fuaudit.errors import OUT_OF_MEMORY, InputError, tracking_inputs

BAD_INPUT, FAULT = 2, 4
# Typer has no name for it, and its releases differ in where Click lives.
USAGE_ERROR = cast(type[typer.BadParameter], typer.BadParameter.__base__)

app = typer.Typer(rich_markup_mode=None, no_args_is_help=True)


def _ending_in(example: str) -> str:
    return f"\b\nExample:\n  {example}"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fuaudit {__version__}")
        raise typer.Exit


@app.callback(epilog=_ending_in(f"fuaudit demo {COMMANDS['demo'].example}"))
def fuaudit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tells a model owner whether federated unlearning worked, and what it gave away."""


for _name, (_function, _show, _example, _main) in COMMANDS.items():
    _epilog = _ending_in(f"fuaudit {_name} {_example}")
    app.command(_name, cls=GroupedCommand, epilog=_epilog)(as_command(_function, _show, _main))


def run(argv: Sequence[str]) -> int:
    """The exit code. A crash never gives 0 or 1, which a pipeline would read as a verdict."""
    try:
        if "--help" not in argv:
            clear_outputs(argv)
        with tracking_inputs():
            code = typer.main.get_command(app).main(argv, "fuaudit", standalone_mode=False)
    except InputError as error:
        from fuaudit.report.text import printable

        for line in error.args:
            print("Error:", printable(line), file=sys.stderr)
        return BAD_INPUT
    except USAGE_ERROR as error:
        message = error.format_message()
        print(f"Error: {message} See --help." if argv else message, file=sys.stderr)
        return BAD_INPUT
    except (Exception, SystemExit) as error:
        if isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
            print("Error:", OUT_OF_MEMORY, file=sys.stderr)
            return BAD_INPUT
        traceback.print_exc()
        print(
            "Error: this is a fault in fuaudit, and no verdict. Please report it.", file=sys.stderr
        )
        return FAULT
    return int(code or 0)


def main() -> None:
    is_completing = "_FUAUDIT_COMPLETE" in os.environ and not sys.argv[1:]
    if is_completing or {"--show-completion", "--install-completion"} & {*sys.argv[1:2]}:
        # These end by exiting, which `run` would take for a crash.
        app(prog_name="fuaudit")
    # The libraries make a million lasting objects, and collecting among them costs a second.
    gc.set_threshold(200_000)
    # Large tensors in huge pages, which spares a virtual machine many costly page faults.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)

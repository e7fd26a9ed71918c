"""Writes `docs/commands.md` from the commands' own help: python tests/docs/command_reference.py"""

from pathlib import Path

import typer

from fuaudit.cli.app import COMMANDS, app

PAGE = Path(__file__).resolve().parents[2] / "docs" / "commands.md"
HEAD = """# Commands

`fuaudit COMMAND --help` says the same for one command. `fuaudit --version` prints the version, and
`fuaudit --install-completion` sets up your shell. The exit codes are under [CI](ci.md).

| Command | Does | Example |
|---|---|---|
"""


def page():
    commands, options = typer.main.get_command(app).commands, {}
    rows = []
    for name, command in commands.items():
        does = command.help.partition("\n\n")[0].replace("\n", " ")
        rows.append(f"| `{name}` | {does} | `fuaudit {name} {COMMANDS[name].example}` |")
        for option in command.params:
            if option.param_type_name == "option" and not option.hidden:
                flags = " / ".join([*option.opts, *option.secondary_opts]).strip(" /")
                usage = f"{flags} {option.metavar or ''}".strip()
                options.setdefault((usage, option.help), []).append(name)
    rows += ["", "## Options", "", "| Option | Means | In |", "|---|---|---|"]
    for (usage, means), names in sorted(options.items()):
        cells = f"`{usage}`", means, ", ".join(names)
        rows.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return HEAD + "\n".join(rows) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

"""Advice must fit: a message may name only options that its command has."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
import typer

import fuaudit
from fuaudit.cli.app import COMMANDS, app

ROOT = Path(fuaudit.__file__).parent
# Options of another command, where the text names that command first.
ELSEWHERE = re.compile(rf"`(?:fuaudit )?({'|'.join(COMMANDS)})\b([^`]*)`")
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*[a-z](?![\w-])")
# Definitions that a command refers to, but under a condition that it never meets.
UNREACHED = {
    "demo": {"write_reports"},
    "inspect": {"recorded_request", "TableCandidates"},
    "reconstruct": {"TableCandidates"},
    "one-by-one": {"_check_unused", "find_weights"},
    "report": {"read_checkpoint"},
    # It only describes these.
    "list": {"UNLEARNERS", "FAMILIES", "MODELS", "ATTACKS", "choose_attacks"},
    "purge": {"UNLEARNERS", "FAMILIES", "read_data", "engine_of", "Arguments"},
    "init": {"Arguments"},
    # Their audits have no other requests.
    "unlearn": {"OBSTACLES"},
    "compare": {"OBSTACLES", "find_weights"},
} | dict.fromkeys(("train", "verifi"), frozenset({"find_weights"}))


@cache
def definitions():
    """Each top-level name of each module, with its code or the name that it imports."""
    found = {}
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT.parent).with_suffix("").parts
        module, tree = ".".join(parts).removesuffix(".__init__"), ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                found |= {
                    f"{module}:{n.asname or n.name}": f"{node.module}:{n.name}" for n in node.names
                }
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                found.setdefault(f"{module}:{node.name}!", []).append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
                for target in getattr(node, "targets", None) or [node.target]:
                    found.setdefault(f"{module}:{ast.unparse(target)}!", []).append(node)
    return found


def resolved(name):
    while f"{name}!" not in definitions() and definitions().get(name, name) != name:
        name = definitions()[name]
    return name


def texts_reached_from(start, unreached):
    """Every string in the definitions that `start` refers to, however indirectly."""
    waiting, seen = [start], set()
    while waiting:
        name = resolved(waiting.pop())
        if name in seen or name.partition(":")[2] in unreached:
            continue
        seen.add(name)
        module = name.partition(":")[0]
        for code in definitions().get(f"{name}!", ()):
            nodes = [*ast.walk(code)]
            unsaid = {node.value for node in nodes if isinstance(node, ast.Expr)}
            # A type that is only named does nothing.
            for node in nodes:
                for hint in filter(
                    None, (getattr(node, k, None) for k in ("annotation", "returns"))
                ):
                    unsaid |= {*ast.walk(hint)}
            for node in nodes:
                if node in unsaid:
                    continue
                if isinstance(node, ast.Name):
                    waiting.append(f"{module}:{node.id}")
                elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                    owner = resolved(f"{module}:{node.value.id}").replace(":", ".")
                    waiting.append(f"{owner}:{node.attr}")
                elif isinstance(node, ast.JoinedStr):
                    unsaid |= {*node.values}
                    yield (
                        name,
                        "".join(
                            part.value if isinstance(part, ast.Constant) else "_"
                            for part in node.values
                        ),
                    )
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield name, node.value


@cache
def options_of(command):
    if command == "demo":  # It is these two, and takes no input of its own.
        return options_of("unlearn") | options_of("attack")
    parameters = typer.main.get_command(app).commands[command].params
    return {name for parameter in parameters for name in parameter.opts}


def misfits(command, text):
    if (given := OPTION.match(text)) and given[0] not in options_of(command):
        return  # It refuses an option, and so is for the commands that have it.
    for other, line in ELSEWHERE.findall(text):
        yield from set(OPTION.findall(line)) - options_of(other)
    yield from set(OPTION.findall(ELSEWHERE.sub("", text))) - options_of(command)


def test_the_search_finds_advice_that_does_not_fit():
    texts = texts_reached_from("fuaudit.api.audits:defend", ())
    assert any("--normalize" in text for _, text in texts)
    assert [*misfits("train", "Give --normalize, or `fuaudit purge --lr 1`.")] == [
        "--lr",
        "--normalize",
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_that_a_message_names_exists_on_its_command(command):
    function = COMMANDS[command].function if command != "report" else fuaudit.write_report
    texts = texts_reached_from(
        f"{function.__module__}:{function.__name__}", UNREACHED.get(command, ())
    )
    wrong = {f"{name} {option}" for name, text in texts for option in misfits(command, text)}
    assert not wrong, "\n".join(sorted(wrong))

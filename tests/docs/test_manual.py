"""The manual's commands run, and its references are whole."""

import re
import shlex
import shutil
from contextlib import chdir
from inspect import signature
from pathlib import Path

import pytest
from docs.command_reference import PAGE, page

import fuaudit
from fuaudit.audit import policy
from fuaudit.cli.app import run
from fuaudit.settings import Settings
from fuaudit.simulation.unlearners import UNLEARNERS

ROOT = Path(__file__).parents[2]


def text_of(name):
    return (ROOT / name).read_text()


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md"])
def test_the_commands_shown_exit_as_they_say(tmp_path, name):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    blocks = re.findall(r"```sh\n(.*?)```", text_of(name), re.DOTALL)
    lines = [line for block in blocks for line in block.splitlines()]
    shown = [line for line in lines if line.startswith(("fuaudit ", "cd "))]
    assert len(shown) >= 3
    for line in shown:
        program, *words = shlex.split(line, comments=True)
        if program == "cd":
            tmp_path /= words[0]
            continue
        with chdir(tmp_path):
            assert run(words) == int(line.partition("# exits ")[2][:1] or 0), line


def test_the_command_reference_is_current():
    assert PAGE.read_text() == page(), "Run: python tests/docs/command_reference.py"


def test_every_function_setting_and_method_is_documented():
    assert [name for name in fuaudit.__all__ if name not in text_of("docs/python.md")] == []
    sections = (getattr(Settings(), name) for name in ("data", "model", "training", "audit"))
    keys = [field.alias for section in sections for field in type(section).model_fields.values()]
    assert [key for key in keys if f"`{key}`" not in text_of("docs/settings.md")] == []
    methods = text_of("docs/unlearners.md") + text_of("docs/families.md")
    assert [name for name in UNLEARNERS if f"`{name}`" not in methods] == []


def test_every_link_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
        return [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]

    for source in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", source.read_text()):
            target = source.parent / file if file else source
            assert target.exists(), (source.name, file)
            assert not anchor or anchor in anchors(target), (source.name, file, anchor)


def test_the_manual_has_the_decision_table_that_ships():
    rows = re.findall(r"(?m)^\| (\d+) \| `(\w+)` \|.*\| (\w+) \|$", text_of("docs/verdicts.md"))
    assert rows == [(str(at), rule.code, rule.verdict) for at, rule in enumerate(policy.RULES, 1)]
    assert f"policy version {policy.VERSION}" in text_of("docs/verdicts.md")


@pytest.mark.parametrize("name", sorted({*fuaudit.__all__} - {"InputError", "Predictions"}))
def test_a_public_function_documents_its_arguments_result_and_errors(name):
    function = getattr(fuaudit, name)
    for heading in ("Args:", "Returns:", "Raises:", *signature(function).parameters):
        assert re.search(rf"(?m)^[ *]*{heading.rstrip(':')}:", function.__doc__), heading

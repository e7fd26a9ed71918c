"""What a pipeline reads: exit codes, the schema, JUnit, SARIF, the summary and the policy."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import junitparser
import pytest
from sarif_pydantic import Sarif

import fuaudit
from fuaudit.audit.context import Context
from fuaudit.audit.estimates import Estimates, Reading
from fuaudit.audit.intervals import Estimate
from fuaudit.audit.policy import judge
from fuaudit.audit.wording import reason_for
from fuaudit.report.formats import rendered
from fuaudit.report.stored import read_result, result_schema
from fuaudit.report.terminal import render_audit
from fuaudit.report.text import console
from fuaudit.settings import Limits

DOCS, BIN = Path(__file__).parents[2] / "docs", Path(sys.executable).parent
ATTACK = "attack before.safetensors after.safetensors --shadows 6"


def test_results_follow_the_published_schema_and_open_again(audits, tmp_path):
    schema = json.loads((DOCS / "result.schema.json").read_text())
    assert schema == result_schema(), "Run: fuaudit report --schema > docs/result.schema.json"
    for result in audits.values():
        jsonschema.validate(json.loads(result.to_json()), schema)
        (tmp_path / "r.json").write_text(result.to_json())
        assert read_result(tmp_path / "r.json").to_json() == result.to_json()
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(result.to_json()) | {"verdict": "fine"}, schema)


def test_a_result_of_the_first_release_opens_whole(tmp_path):
    path = Path(__file__).with_name("result-0.1.0.json")
    stored, opened = json.loads(path.read_text()), fuaudit.write_report(path, tmp_path / "r.pdf")
    assert json.loads(opened.model_dump_json(exclude_unset=True)) == stored


def test_junit_and_sarif_show_every_check_that_did_not_pass(audits):
    for verdict, result in audits.items():
        (suite,) = junitparser.JUnitXml.fromstring(rendered(result, Path("a.xml")))
        met = "pass", "skipped"
        unmet = {name for name, check in result.checks.items() if check.verdict not in met}
        assert {case.name for case in suite if not case.is_passed and not case.is_skipped} == unmet
        assert (suite.failures > 0, suite.errors + suite.failures) == (
            verdict == "fail",
            len(unmet),
        )
        (run,) = Sarif.model_validate_json(rendered(result, Path("a.sarif"))).runs
        assert {finding.rule_id for finding in run.results} == unmet


def test_the_installed_command_reaches_every_exit_code_and_reports_on_each_verdict(in_run):
    summary = in_run / "summary.md"

    def code(line, **more):
        settings = os.environ | {"GITHUB_STEP_SUMMARY": str(summary)} | more
        done = subprocess.run(
            [BIN / "fuaudit", *line.split(), "--report", "r.xml"], capture_output=True, env=settings
        )
        assert b"\x1b" not in done.stdout + done.stderr
        return done.returncode, Path("r.xml").exists()

    assert code(f"{ATTACK} --limit deletion_auc=0.85") == (0, True)
    assert code(f"{ATTACK} --limit nothing=1") == (2, False)
    assert code("attack before.safetensors before.safetensors --shadows 0") == (1, True)
    assert code(f"{ATTACK} --shadows 0") == (3, True)
    Path("broken/sklearn").mkdir(parents=True)
    Path("broken/sklearn/__init__.py").write_text("raise RuntimeError")
    assert code(ATTACK, PYTHONPATH="broken") == (4, False)
    headlines = "PASS:", "FAIL:", "INCONCLUSIVE:"
    assert [summary.read_text().count(headline) for headline in headlines] == [1, 1, 1]


def test_no_color_is_honoured_on_a_terminal(audits, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for value, is_coloured in (("", True), ("1", False)):
        monkeypatch.setenv("NO_COLOR", value)
        console().print(render_audit(audits["pass"]))
        assert ("\x1b[32m" in capsys.readouterr().out) == is_coloured


def test_a_stored_result_is_tied_to_its_files(audits, in_run, cli, refused):
    Path("r.json").write_text(audits["pass"].to_json())
    assert "belongs to" in cli("report r.json --check before.safetensors after.safetensors")[1]
    assert "other way round" in refused(
        "report r.json --check after.safetensors before.safetensors"
    )
    assert "not the after model" in refused(
        "report r.json --out r.md --check before.safetensors before.safetensors"
    )
    assert not Path("r.md").exists()
    Path("r.json").write_text(
        json.dumps(json.loads(audits["fail"].to_json()) | {"verdict": "pass"})
    )
    assert "does not follow" in refused("report r.json --out r.md")


def check_regression(checks, baseline):
    readings = {
        name: [Reading(Estimate(c.value, c.low or c.value, c.high or c.value))]
        for name, c in checks.items()
        if c.value is not None
    }
    ruling = judge(Estimates(readings, Context()), Limits(), baseline).rulings["regression"]
    return SimpleNamespace(verdict=ruling.rule.verdict, reason=reason_for(ruling))


def test_only_a_significant_regression_fails(audits):
    good, bad = audits["pass"].checks, audits["fail"].checks
    nudged = good | {
        "deletion_auc": good["deletion_auc"].model_copy(
            update={"value": good["deletion_auc"].value + 0.02}
        )
    }
    assert [check_regression(*pair).verdict for pair in ((bad, good), (nudged, good))] == [
        "fail",
        "pass",
    ]
    assert "influence" not in check_regression(good, bad).reason
    assert (
        check_regression(good, {"accuracy_drop": good["accuracy_drop"]}).verdict == "inconclusive"
    )


def test_a_baseline_and_the_strict_preset_come_from_the_file(audits, in_run, cli, refused):
    Path("last.json").write_text(audits["pass"].to_json())
    with Path("fuaudit.toml").open("a") as file:
        file.write('\n[audit]\npreset = "strict"\nbaseline = "last.json"\n')
    fuaudit.unlearn("finetune", settings={"rounds": 1}, force=True)
    checks = json.loads(cli(f"{ATTACK} --limit influence=9 --json -")[1])["checks"]
    assert [checks[name]["limit"] for name in ("influence", "residual_tpr", "deletion_auc")] == [
        9,
        0.05,
        0.65,
    ]
    assert checks["regression"]["verdict"] == "fail"
    assert "influence went from" in checks["regression"]["reason"]
    assert "threat" in refused(f"{ATTACK} --threat black-box")


def test_the_recorded_command_repeats_the_audit(audits, cli):
    result = audits["inconclusive"]
    again = json.loads(cli("", *shlex.split(result.record.command)[1:], "--json", "-")[1])
    assert again["checks"] == json.loads(result.to_json())["checks"]


def test_the_assertion_takes_nothing_but_a_pass(audits):
    audits["pass"].assert_passed()
    for verdict in ("fail", "inconclusive"):
        with pytest.raises(AssertionError, match=f"influence: {verdict}"):
            audits[verdict].assert_passed()


def test_the_example_jobs_are_valid():
    for name, schema in {"github": "github-workflows", "gitlab": "gitlab-ci"}.items():
        subprocess.check_output(
            [
                BIN / "check-jsonschema",
                "--builtin-schema",
                f"vendor.{schema}",
                DOCS / f"ci/{name}.yml",
            ]
        )
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint on the PATH")
    assert subprocess.check_output(["actionlint", DOCS / "ci/github.yml"]) == b""


def test_an_error_removes_earlier_reports_and_nothing_else(audits, in_run, refused):
    reports = [Path(f"r.{suffix}") for suffix in ("html", "pdf", "md", "xml", "sarif")]
    fuaudit.write_report(audits["pass"], *reports)
    Path("README.md").write_text("Run fuaudit.")
    refused("attack no.pt no.pt", *(f"--report={path}" for path in [*reports, "README.md"]))
    assert [path.exists() for path in [*reports, Path("README.md")]] == [False] * 5 + [True]

    Path("last.json").write_text(audits["pass"].to_json())
    Path("policy.toml").write_text('[audit]\nbaseline = "last.json"')
    assert "may not take" in refused(f"{ATTACK} --config policy.toml --json last.json")
    assert Path("last.json").exists()


@pytest.mark.parametrize(
    "damage", [{"accuracy": {}}, {"records": {}}, {"checks": {}}, {"schema": 2}, {"kind": []}]
)
def test_a_damaged_result_is_named(audits, in_empty, refused, damage):
    Path("r.json").write_text(json.dumps(json.loads(audits["pass"].to_json()) | damage))
    assert "r.json" in refused("report r.json --out r.html")

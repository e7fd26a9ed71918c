"""An audit's checks for a pipeline: JUnit and SARIF."""

import hashlib
import json
import re
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import AuditResult, Check, Verdict
from fuaudit.report.terminal import check_figures
from fuaudit.report.text import printable

# An inconclusive check must not look like a pass, or like a test that nobody asked for.
JUNIT_TAGS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error", Verdict.SKIPPED: "skipped"}
SARIF_LEVELS = {Verdict.FAIL: "error", Verdict.INCONCLUSIVE: "warning"}


def _message(name: str, check: Check) -> str:
    value, interval, limit = check_figures(name, check)
    return printable(
        f"{check.verdict.upper()}. {check.reason} Value: {value}; 95% interval: {interval}; limit: "
        f"{limit}."
    )


def to_junit(result: AuditResult) -> bytes:
    verdicts = [check.verdict for check in result.checks.values()]
    counts = {
        "tests": len(verdicts),
        "failures": verdicts.count(Verdict.FAIL),
        "errors": verdicts.count(Verdict.INCONCLUSIVE),
    }
    totals = {"name": "fuaudit", **{name: str(count) for name, count in counts.items()}}
    suites = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(
        suites, "testsuite", totals, skipped=str(verdicts.count(Verdict.SKIPPED))
    )
    properties = ElementTree.SubElement(suite, "properties")
    for name, given in result.inputs.items():
        ElementTree.SubElement(
            properties, "property", name=printable(f"{name}.sha256"), value=printable(given.sha256)
        )
    for name, check in result.checks.items():
        case = ElementTree.SubElement(suite, "testcase", name=name, classname="fuaudit")
        if tag := JUNIT_TAGS.get(check.verdict):
            ElementTree.SubElement(case, tag, message=_message(name, check))
        ElementTree.SubElement(case, "system-out").text = _message(name, check)
    ElementTree.indent(suites)
    text: bytes = ElementTree.tostring(suites, "utf-8", xml_declaration=True)
    return text + b"\n"


def to_sarif(result: AuditResult) -> bytes:
    """GitHub shows a result only on a committed file, so each points at the settings."""
    place = quote(
        Path((result.record and result.record.files.get("settings")) or "fuaudit.toml").as_posix()
    )
    rules = [
        {
            "id": name,
            "name": name.title().replace("_", ""),
            "shortDescription": {"text": CHECKS[name].title},
            "fullDescription": {"text": f"Fails when: {CHECKS[name].failed}"},
            "help": {"text": "The audit's report says what to do next."},
            "properties": {"tags": ["privacy"]},
        }
        for name in result.checks
    ]
    results = [
        {
            "ruleId": name,
            "ruleIndex": at,
            "level": SARIF_LEVELS[check.verdict],
            # Brackets would make a link of a name.
            "message": {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", _message(name, check))},
            "locations": [
                {
                    "physicalLocation": {
                        "artifactLocation": {"uri": place},
                        "region": {"startLine": 1},
                    }
                }
            ],
            "partialFingerprints": {
                "primaryLocationLineHash": hashlib.sha256(f"{place}/{name}".encode()).hexdigest()[
                    :16
                ]
            },
        }
        for at, (name, check) in enumerate(result.checks.items())
        if check.verdict in SARIF_LEVELS
    ]
    run = {
        "tool": {"driver": {"name": "fuaudit", "version": result.version, "rules": rules}},
        "results": results,
    }
    log = {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [run],
    }
    return (json.dumps(log, indent=2) + "\n").encode()

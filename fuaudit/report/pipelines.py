"""An audit's checks for a pipeline: JUnit and SARIF."""

import hashlib
import json
import re
from collections import Counter
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import AuditResult, Check, Verdict
from fuaudit.audit.wording import failure_of
from fuaudit.report.terminal import check_figures
from fuaudit.report.text import printable

# An inconclusive check must not look like a pass, or like a test that nobody asked for.
JUNIT_TAGS = {Verdict.FAIL: "failure", Verdict.INCONCLUSIVE: "error", Verdict.SKIPPED: "skipped"}
SARIF_LEVELS = {Verdict.FAIL: "error", Verdict.INCONCLUSIVE: "warning"}
SARIF_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def _message(name: str, check: Check) -> str:
    value, interval, limit = check_figures(name, check)
    figures = f"Value: {value}; 95% interval: {interval}; limit: {limit}."
    return printable(f"{check.verdict.upper()}. {check.reason} {figures}")


def to_junit(result: AuditResult) -> bytes:
    counts = Counter(check.verdict for check in result.checks.values())
    totals = {"name": "fuaudit", "tests": str(counts.total())}
    totals |= {"failures": str(counts[Verdict.FAIL]), "errors": str(counts[Verdict.INCONCLUSIVE])}
    suites = Element("testsuites", totals)
    suite = SubElement(suites, "testsuite", totals, skipped=str(counts[Verdict.SKIPPED]))
    properties = SubElement(suite, "properties")
    for name, given in result.inputs.items():
        attributes = {"name": printable(f"{name}.sha256"), "value": printable(given.sha256)}
        SubElement(properties, "property", attributes)
    for name, check in result.checks.items():
        case = SubElement(suite, "testcase", name=name, classname="fuaudit")
        if tag := JUNIT_TAGS.get(check.verdict):
            SubElement(case, tag, message=_message(name, check))
        SubElement(case, "system-out").text = _message(name, check)
    indent(suites)
    text: bytes = tostring(suites, "utf-8", xml_declaration=True)
    return text + b"\n"


def to_sarif(result: AuditResult) -> bytes:
    """GitHub shows a result only on a committed file, so each points at the settings."""
    settings = (result.record and result.record.files.get("settings")) or "fuaudit.toml"
    uri = quote(Path(settings).as_posix())
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}

    def fingerprint(name: str) -> str:
        return hashlib.sha256(f"{uri}/{name}".encode()).hexdigest()[:16]

    rules = [
        {
            "id": name,
            "name": name.title().replace("_", ""),
            "shortDescription": {"text": CHECKS[name].title},
            "fullDescription": {"text": f"Fails when: {failure_of(name)}"},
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
            # Unescaped, brackets in a name would make a link.
            "message": {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", _message(name, check))},
            "locations": [{"physicalLocation": location}],
            "partialFingerprints": {"primaryLocationLineHash": fingerprint(name)},
        }
        for at, (name, check) in enumerate(result.checks.items())
        if check.verdict in SARIF_LEVELS
    ]
    driver = {"name": "fuaudit", "version": result.version, "rules": rules}
    run = {"tool": {"driver": driver}, "results": results}
    log = {"$schema": SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}
    return (json.dumps(log, indent=2) + "\n").encode()

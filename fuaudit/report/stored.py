"""Reading a result that was stored as JSON, and the schema that it follows."""

import json
import math
from pathlib import Path
from typing import Any

from fuaudit.audit.checks import CHECKS, worst
from fuaudit.audit.result import AuditResult, Verdict
from fuaudit.errors import InputError, reading
from fuaudit.reconstruction.result import ReconstructResult
from fuaudit.studies.result import CompareResult, DefendResult, VerifiResult

SCHEMA = 1
Reportable = AuditResult | CompareResult | DefendResult | ReconstructResult | VerifiResult
KINDS: dict[str, type[Reportable]] = {
    "attack": AuditResult,
    "compare": CompareResult,
    "defend": DefendResult,
    "reconstruct": ReconstructResult,
    "verifi": VerifiResult,
}


def read_result(path: Path) -> Reportable:
    with reading(path, f"a result of {', '.join(KINDS)}", "Give the JSON that one of them wrote."):
        stored = json.loads(path.read_bytes())
        if str(stored["schema"]) != str(SCHEMA):
            raise InputError(
                f"{path}: has schema {stored['schema']!r:.20}, and this fuaudit reads {SCHEMA}. "
                f"Upgrade it."
            )
        result = KINDS[stored.get("kind", "attack")].model_validate(stored)
        if isinstance(result, AuditResult):
            _check_whole(result)
            # A tool may have sorted the keys.
            checks = {name: result.checks[name] for name in CHECKS if name in result.checks}
            result = result.model_copy(update={"checks": checks})
    return result


def _check_whole(result: AuditResult) -> None:
    optional = {"residual_tpr", "brought_back", "regression"}
    if not CHECKS.keys() - optional <= result.checks.keys() <= CHECKS.keys():
        raise ValueError("its checks are not those of an audit")
    has_accuracy = {"before", "after"} <= result.accuracy.keys()
    if not has_accuracy or not {"forget", "holdout"} <= result.records.keys():
        raise ValueError("some of its figures are missing")
    for name, check in result.checks.items():
        figures = [value for value in (check.value, check.low, check.high) if value is not None]
        is_empty_pass = check.verdict == Verdict.PASS and check.value is None
        if is_empty_pass or not all(map(math.isfinite, figures)):
            raise ValueError(f"{name} has no usable value")
    if result.verdict != worst(result.checks, *result.checks) or result.verdict == Verdict.SKIPPED:
        raise ValueError("its verdict does not follow from its checks")


def result_schema() -> dict[str, Any]:
    """JSON Schema, draft 2020-12, of what `attack` writes."""
    schema = AuditResult.model_json_schema(mode="serialization")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}

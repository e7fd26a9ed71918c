"""The audit of a named pair, with its baseline and the record of how it came about."""

from pathlib import Path

from fuaudit.api.provenance import record_of
from fuaudit.arguments import Arguments
from fuaudit.audit.result import AuditResult, Input
from fuaudit.errors import InputError
from fuaudit.files import sha256
from fuaudit.models.checkpoints import Weights
from fuaudit.report.stored import read_result
from fuaudit.sources.earlier import earlier_requests
from fuaudit.sources.pair import read_pair
from fuaudit.sources.tables import audit_case

OUTDATED = "The after model does not keep all of this folder's requests: do not release it."


def audit_pair(before: Weights, after: Weights, arguments: Arguments) -> AuditResult:
    pair = read_pair(before, after, arguments)
    options, inputs, baseline = pair.settings.audit, pair.case.context.inputs, None
    if options.baseline:
        stored = read_result(Path(options.baseline))
        if not isinstance(stored, AuditResult) or stored.threat != options.threat:
            raise InputError(
                f"{options.baseline}: is no audit under the {options.threat} threat. Give one as "
                "--baseline."
            )
        baseline = stored
        inputs = inputs | {"baseline": Input(sha256=sha256(Path(options.baseline)))}
    case = pair.case.noting(
        *[OUTDATED] * pair.is_outdated, earlier=earlier_requests(pair), inputs=inputs
    )
    result = audit_case(case, options, pair.limits, baseline)
    record = record_of(before, after, arguments, pair)
    return result.model_copy(update={"record": record, "gate": options.gate})

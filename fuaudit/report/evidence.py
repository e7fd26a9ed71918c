"""An audit's evidence and its record, for a reader who checks the work."""

import re
from functools import partial

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import AuditResult, Verdict
from fuaudit.report import audit_charts
from fuaudit.report.blocks import Block, Bullets, Chart, Charts, Command, Heading, Table, Words
from fuaudit.report.front_page import plainly
from fuaudit.report.terminal import check_figures, compared, findings_of

RULE = (
    "A check passes when its whole 95% interval is within the limit, and fails when all of it is "
    "beyond. Otherwise, or when the audit's own controls do not hold, it is inconclusive. "
    "An AUC is the chance that an attack ranks "
)
OF_RECORDS = "a deleted record above an unseen one: 0.5 is guessing."
OF_COLUMNS = "a person's true values above false ones: 0.5 is guessing."
QUESTIONS = {
    "residual": "New model",
    "deletion": "Both models",
    "baseline": "Old model",
    "retained": "Both, against kept records",
    "training": "The training",
}
FRAMEWORKS = (
    "EDPB Opinion 28/2024 names these kinds of attack in discussing whether a model is anonymous, "
    "which is only an analogy for erasure. NIST AI 100-2e2025 is a taxonomy. This table says "
    "what was "
    "tested. It claims no compliance or certification, and the official texts prevail."
)


def evidence(result: AuditResult) -> list[Block]:
    checks = result.checks
    drawn = [name for name, own in checks.items() if own.low is not None]
    blocks: list[Block] = [
        Heading("The evidence"),
        Words(RULE + (OF_COLUMNS if result.columns else OF_RECORDS), is_aside=True),
        Table(
            ["Check", "Value", "95% interval", "Limit", "Verdict"],
            [
                [f"{CHECKS[name].title} ({name})", *check_figures(name, own), own.verdict]
                for name, own in checks.items()
            ],
        ),
        Charts(
            [
                Chart(
                    partial(audit_charts.against_limit, name, checks[name]),
                    f"{CHECKS[name].title}: {checks[name].verdict}",
                )
                for name in drawn
            ]
        ),
        Bullets([f"{CHECKS[name].title}: {plainly(own.reason)}" for name, own in checks.items()]),
    ]
    for name, curve in result.curves.items():
        title = f"The attack on {'the new model' if name == 'residual' else 'both models'}"
        charts = [
            Chart(partial(audit_charts.roc, curve), f"{title}: records found against false alarms"),
            Chart(partial(audit_charts.distributions, curve), f"{title}: its scores"),
        ]
        blocks += [Heading(title, 3), Charts(charts)]
    return [*blocks, *_attacks(result), *_controls(result), *_accuracy(result), *_coverage(result)]


def _shown(value: float | None, form: str) -> str:
    return "-" if value is None else f"{value:{form}}"


def _attacks(result: AuditResult) -> list[Block]:
    rows = [
        [
            own.name,
            QUESTIONS.get(own.question, own.question),
            "weights" if own.access == "white-box" else "answers",
            f"{_shown(own.auc, '.2f')} ({_shown(own.auc_low, '.2f')} to "
            f"{_shown(own.auc_high, '.2f')})",
            *(_shown(rate, ".1%") for rate in (own.tpr_at_1pct_fpr, own.tpr_at_01pct_fpr)),
        ]
        for own in result.attacks
    ]
    sizes = (
        f"{plainly(compared(result))}. "
        "The last two columns are the share found at that rate of false alarms, where the sample "
        "can resolve it."
    )
    not_run = [f"{name} {why}." for name, why in result.attacks_not_run.items()]
    not_run += [
        f"{CHECKS[n].title}: {plainly(own.reason)}"
        for n, own in result.checks.items()
        if own.verdict == Verdict.SKIPPED
    ]
    families = (
        re.sub(r".*-(logistic|tree|forest|mlp)$", "other difference classifiers", name)
        for name in result.attacks_not_asked
    )
    not_run += [f"Not asked for: {', '.join(dict.fromkeys(families))}."] * bool(
        result.attacks_not_asked
    )
    defenses = (
        f"The audit assumed {' and '.join(result.defenses)}."
        if result.defenses
        else "None was declared on the released model or its answers."
    )
    run: list[Block] = [
        Heading("Every attack that was run", 3),
        Table(["Attack", "Looks at", "Needs", "AUC", "At 1%", "At 0.1%"], rows),
        Words(sizes, is_aside=True),
    ]
    return [
        *(run if rows else []),
        Bullets([*map(plainly, findings_of(result))]),
        Heading("Attacks that were not run", 3),
        Bullets(not_run or ["None."]),
        Heading("Defenses", 3),
        Words(defenses),
        Bullets(
            [
                own
                for own in result.assumptions
                if re.match("Epsilon|The defense|.*differential privacy", own)
            ]
        ),
    ]


def _controls(result: AuditResult) -> list[Block]:
    rows = [
        [
            name.replace("_", " ").capitalize(),
            "✓ holds" if own.holds else "✗ does not hold",
            plainly(own.detail),
        ]
        for name, own in result.controls.items()
    ]
    why = (
        "An attack that could not have worked proves nothing by failing. These test the "
        "audit itself."
    )
    return [
        Heading("Controls", 3),
        Words(why, is_aside=True),
        Table(["Control", "Outcome", "Detail"], rows),
    ]


def _accuracy(result: AuditResult) -> list[Block]:
    rows = [
        [
            f"{'Old' if name == 'before' else 'New'} model",
            *(_shown(value, ".1%") for _, value in own),
        ]
        for name, own in result.accuracy.items()
    ]
    is_reweighted = result.version in ("0.1.0", "0.2.0") and not result.columns
    kept = "Kept records" + ", in the deleted ones' mix of classes" * is_reweighted
    return [
        Heading(result.measure.capitalize(), 3),
        Table(["", "Deleted records", kept, "Unseen records"], rows),
    ]


def _coverage(result: AuditResult) -> list[Block]:
    def tested(*names: str) -> str:
        run = [
            CHECKS[n].title
            for n in names
            if n in result.checks and result.checks[n].value is not None
        ]
        return "; ".join(run) if run and result.records["forget"] else "Not tested"

    attacked = tested("influence", "residual_auc", "residual_tpr", "deletion_auc", "deletion_tpr")
    rows = [
        ["Membership inference", "NISTAML.033", "Not tested" if result.columns else attacked],
        ["Attribute inference", "-", attacked if result.columns else "Not tested"],
        ["Reconstruction", "NISTAML.032", tested("reconstructed")],
        *(
            [kind, "-", "Not tested"]
            for kind in (
                "Model inversion",
                "Exfiltration",
                "Regurgitation of training data",
            )
        ),
    ]
    headings = ["Kind of attack (EDPB)", "NIST", "Tested here by"]
    return [
        Heading("Kinds of attack covered", 3),
        Words(FRAMEWORKS, is_aside=True),
        Table(headings, rows),
    ]


def record(result: AuditResult) -> list[Block]:
    own, shadows = result.record, result.shadow_models
    versions = {"fuaudit": result.version, **(own.versions if own else {})}
    facts = {
        "Request": (own and own.reference) or "no reference was given",
        "Date (UTC)": own and own.date,
        "Unlearning method": own and own.method,
        "Threat": result.threat,
        "Shadow models": f"{shadows.trained + shadows.cached}",
        "Seed": str(result.seed),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
    files = own.files if own else {}
    hashes = [
        [f"{name} ({files[name]})" if name in files else name, given.sha256]
        for name, given in result.inputs.items()
    ]
    blocks: list[Block] = [
        Heading("The record"),
        Table([], [[name, value] for name, value in facts.items() if value]),
        Heading("Inputs", 3),
        Table(["Input", "SHA-256"], hashes),
        Words(
            "A checkpoint's hash is its file's. A data set's is that of its records. To confirm "
            "that the stored result belongs to two files:",
            is_aside=True,
        ),
        Command("fuaudit report RESULT.json --check BEFORE AFTER"),
        Heading("Assumptions", 3),
        Bullets(result.assumptions),
    ]
    if own:
        note = (
            "It also reads any fuaudit.toml beside the checkpoints. REQUEST stands for a request, "
            "which is left out since it may name people."
        )
        blocks += [
            Heading("To repeat it", 3),
            Command(own.command),
            Words(
                note if "REQUEST" in own.command else note.partition(" REQUEST")[0], is_aside=True
            ),
        ]
    return blocks

"""An audit's evidence and its record, for a reader who checks the work."""

import re
from functools import partial

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import AuditResult, Verdict
from fuaudit.report import audit_charts
from fuaudit.report.blocks import Block, Bullets, Chart, Charts, Command, Heading, Table, Words
from fuaudit.report.front_page import plainly
from fuaudit.report.terminal import check_figures, compared, findings_of
from fuaudit.report.text import formatted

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
    "what was tested. It claims no compliance or certification, and the official texts prevail."
)


def evidence(result: AuditResult) -> list[Block]:
    rows, charts, reasons = [], [], []
    for name, check in result.checks.items():
        title = CHECKS[name].title
        rows.append([f"{title} ({name})", *check_figures(name, check), check.verdict])
        reasons.append(f"{title}: {plainly(check.reason)}")
        if check.low is not None:
            draw = partial(audit_charts.against_limit, name, check)
            charts.append(Chart(draw, f"{title}: {check.verdict}"))
    blocks: list[Block] = [
        Heading("The evidence"),
        Words(RULE + (OF_COLUMNS if result.columns else OF_RECORDS), is_aside=True),
        Table(["Check", "Value", "95% interval", "Limit", "Verdict"], rows),
        Charts(charts),
        Bullets(reasons),
    ]
    for name, curve in result.curves.items():
        title = f"The attack on {'the new model' if name == 'residual' else 'both models'}"
        charts = [
            Chart(partial(audit_charts.roc, curve), f"{title}: records found against false alarms"),
            Chart(partial(audit_charts.distributions, curve), f"{title}: its scores"),
        ]
        blocks += [Heading(title, 3), Charts(charts)]
    return [*blocks, *_attacks(result), *_controls(result), *_accuracy(result), *_coverage(result)]


def _attacks(result: AuditResult) -> list[Block]:
    rows = []
    for attack in result.attacks:
        question = QUESTIONS.get(attack.question, attack.question)
        access = "weights" if attack.access == "white-box" else "predictions"
        areas = attack.auc, attack.auc_low, attack.auc_high
        auc, low, high = (formatted(area, ".2f") for area in areas)
        rates = (formatted(v, ".1%") for v in (attack.tpr_at_1pct_fpr, attack.tpr_at_01pct_fpr))
        rows.append([attack.name, question, access, f"{auc} ({low} to {high})", *rates])
    sizes = (
        f"{plainly(compared(result))}. "
        "The last two columns are the share found at that rate of false alarms, where the sample "
        "can resolve it."
    )
    not_run = [f"{name} {why}." for name, why in result.attacks_not_run.items()]
    not_run += [
        f"{CHECKS[n].title}: {plainly(check.reason)}"
        for n, check in result.checks.items()
        if check.verdict == Verdict.SKIPPED
    ]
    families = (
        re.sub(r".*-(logistic|tree|forest|mlp)$", "other difference classifiers", name)
        for name in result.attacks_not_asked
    )
    if result.attacks_not_asked:
        not_run.append(f"Not asked for: {', '.join(dict.fromkeys(families))}.")
    defenses = (
        f"The audit assumed {' and '.join(result.defenses)}."
        if result.defenses
        else "None was declared on the released model or its predictions."
    )
    about_defenses = re.compile("Epsilon|The defense|.*differential privacy")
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
        Bullets([*filter(about_defenses.match, result.assumptions)]),
    ]


def _controls(result: AuditResult) -> list[Block]:
    rows = []
    for name, control in result.controls.items():
        outcome = "✓ holds" if control.holds else "✗ does not hold"
        rows.append([name.replace("_", " ").capitalize(), outcome, plainly(control.detail)])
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
    rows = []
    for name, accuracies in result.accuracy.items():
        model = "Old model" if name == "before" else "New model"
        rows.append([model, *(formatted(value, ".1%") for _, value in accuracies)])
    is_reweighted = result.version in ("0.1.0", "0.2.0") and not result.columns
    kept = "Kept records" + ", in the deleted ones' mix of classes" * is_reweighted
    return [
        Heading(result.measure.capitalize(), 3),
        Table(["", "Deleted records", kept, "Unseen records"], rows),
    ]


def _coverage(result: AuditResult) -> list[Block]:
    measured = {name for name, check in result.checks.items() if check.value is not None}

    def tested(*names: str) -> str:
        run = [CHECKS[name].title for name in names if name in measured]
        return "; ".join(run) if run and result.records["forget"] else "Not tested"

    attacked = tested("influence", "residual_auc", "residual_tpr", "deletion_auc", "deletion_tpr")
    rows = [
        ["Membership inference", "NISTAML.033", "Not tested" if result.columns else attacked],
        ["Attribute inference", "-", attacked if result.columns else "Not tested"],
        ["Reconstruction", "NISTAML.032", tested("reconstructed")],
        ["Model inversion", "-", "Not tested"],
        ["Exfiltration", "-", "Not tested"],
        ["Regurgitation of training data", "-", "Not tested"],
    ]
    return [
        Heading("Kinds of attack covered", 3),
        Words(FRAMEWORKS, is_aside=True),
        Table(["Kind of attack (EDPB)", "NIST", "Tested here by"], rows),
    ]


def record(result: AuditResult) -> list[Block]:
    provenance, shadows = result.record, result.shadow_models
    versions = {"fuaudit": result.version, **(provenance.versions if provenance else {})}
    facts = {
        "Request": (provenance and provenance.reference) or "no reference was given",
        "Date (UTC)": provenance and provenance.date,
        "Unlearning method": provenance and provenance.method,
        "Threat": result.threat,
        "Shadow models": f"{shadows.trained + shadows.cached}",
        "Seed": str(result.seed),
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
    files = provenance.files if provenance else {}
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
    if provenance:
        note = "It also reads any fuaudit.toml beside the checkpoints."
        if "REQUEST" in provenance.command:
            note += " REQUEST stands for a request, which is left out since it may name people."
        blocks += [
            Heading("To repeat it", 3),
            Command(provenance.command),
            Words(note, is_aside=True),
        ]
    return blocks

from pathlib import Path

from fuaudit.cli import options as o
from fuaudit.cli.bars import showing_progress
from fuaudit.cli.outputs import deliver

EXAMPLE = "fuaudit demo --dir demo"


def demo(
    dir: o.Dir = Path(),
    seed: o.Seed = None,
    device: o.Device = "auto",
    json: o.Json = None,
    quiet: o.Quiet = False,
    force: o.Force = False,
) -> None:
    """Train, unlearn, audit and report on bundled real data.

    Ten clients train on MNIST, FedEraser removes one, and the audit attacks the pair. It exits 0
    whatever the verdict.
    """
    from fuaudit.api.demo import demo
    from fuaudit.cli.summaries import render_unlearning
    from fuaudit.report.terminal import render_audit
    from fuaudit.report.text import printable

    with showing_progress(quiet):
        result = demo(dir=dir, seed=seed or 0, device=device, force=force)
    shown = render_unlearning(result.unlearned), render_audit(result.audit)
    deliver(
        result.audit,
        json,
        quiet,
        *shown,
        "",
        printable(f"The report is {result.report}, and the result is in {result.saved}."),
    )

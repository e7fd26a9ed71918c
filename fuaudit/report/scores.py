"""Per-record scores as CSV, at full precision so that anyone can recompute the AUCs."""

import pandas as pd

from fuaudit.audit.result import AuditResult


def scores_table(result: AuditResult) -> pd.DataFrame:
    parts = [
        pd.DataFrame({"set": name, "row": s.rows, "residual": s.residual, "deletion": s.deletion})
        for name, s in result.scores.items()
    ]
    table = pd.concat(parts).sort_values(["set", "row"], ignore_index=True)
    if "candidate" in result.scores:
        table = table.sort_values(["set", "deletion", "residual"], ascending=[True, False, False])
    return table

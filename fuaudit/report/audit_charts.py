"""The pictures in an audit's report. Each is narrow enough for a phone."""

from typing import TYPE_CHECKING

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import Check, Curve
from fuaudit.report.text import COLOURS, signed

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 3.5
INK, GREY = "#1f3a5f", "#8c959f"


def _canvas(height: float, box: tuple[float, float, float, float]) -> tuple["Figure", "Axes"]:
    from matplotlib.figure import Figure

    figure = Figure((WIDTH, height))
    axes = figure.add_axes(box)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return figure, axes


def against_limit(name: str, check: Check) -> "Figure":
    definition, colour = CHECKS[name], COLOURS[check.verdict]
    value, low, high = check.value or 0, check.low or 0, check.high or 0
    floor, ceiling = definition.allowed(check.limit)
    is_share = definition.perfect is None
    left, right = min(low, 0 if is_share else floor), max(high, ceiling)
    room = 0.12 * (right - left) or 0.01
    figure, axes = _canvas(0.95, (0.04, 0.24, 0.92, 0.52))
    axes.axvspan(max(floor, left - room), ceiling, color=COLOURS["pass"], alpha=0.1, linewidth=0)
    for edge in [ceiling] if is_share else [floor, ceiling]:
        axes.axvline(edge, color="0.3", linewidth=0.8, linestyle="--")
    interval = [[value - low], [high - value]]
    axes.errorbar(value, -0.2, xerr=interval, fmt="o", color=colour, capsize=3, markersize=5)
    axes.text(ceiling, 0.95, "limit ", ha="right", va="top", fontsize=7, color="0.3")
    axes.set(xlim=(left - room, right + room), ylim=(-1, 1), yticks=[])
    axes.locator_params("x", nbins=6)
    axes.spines["left"].set_visible(False)
    if is_share:
        axes.xaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):zg}%")
    axes.set_title(definition.title, loc="left", fontsize=8.5, pad=4)
    verdict = signed(check.verdict)
    axes.set_title(verdict, loc="right", fontsize=8.5, pad=4, color=colour, weight="bold")
    return figure


def roc(curve: Curve) -> "Figure":
    figure, axes = _canvas(2.5, (0.19, 0.18, 0.76, 0.78))
    least = min(curve.false_positives[0], 0.01)
    axes.plot(curve.false_positives, curve.true_positives, color=INK, label="this attack")
    axes.plot([least, 1], [least, 1], color=GREY, linestyle="--", linewidth=1, label="guessing")
    axes.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1))
    axes.minorticks_off()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.set_xlabel("Unseen records wrongly picked", fontsize=8.5)
    axes.set_ylabel("Deleted records found", fontsize=8.5)
    axes.legend(frameon=False, fontsize=8, loc="lower right")
    return figure


def distributions(curve: Curve) -> "Figure":
    figure, axes = _canvas(2.5, (0.17, 0.18, 0.8, 0.78))
    axes.stairs(curve.holdout, curve.edges, fill=True, color=GREY, alpha=0.5, label="unseen")
    axes.stairs(curve.forget, curve.edges, color=INK, linewidth=1.5, label="deleted")
    axes.yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):g}%")
    axes.set_ylim(0, 1.25 * max(*curve.forget, *curve.holdout))
    axes.set_xlabel("Score (higher looks more deleted)", fontsize=8.5)
    axes.set_ylabel("Share of records", fontsize=8.5)
    axes.legend(frameon=False, fontsize=8, ncols=2, loc="upper center")
    return figure

"""Pictures of results."""

import io
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import FormatStrFormatter, NullFormatter
from matplotlib.transforms import Bbox

from fuaudit.audit.checks import CHECKS
from fuaudit.audit.result import Check
from fuaudit.audit.result import Figure as Interval
from fuaudit.report.defenses import name_of
from fuaudit.report.text import printable
from fuaudit.studies.result import CompareResult, DefendResult

# A shape as well as a colour, so that the colour is never the only sign.
MARKS = {"pass": ("o", "#1a7f37"), "inconclusive": ("s", "#9a6700"), "fail": ("X", "#c1121f")}
NEUTRAL = "o", "#44546a"


def picture(figure: Figure, suffix: str) -> bytes:
    """The same figure gives the same bytes."""
    buffer, kind = io.BytesIO(), suffix.lower().lstrip(".")
    maker = {"png": "Software"}.get(kind, "Creator")
    dates = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind, {})
    with rc_context({"svg.hashsalt": "fuaudit"}):
        figure.savefig(buffer, format=kind, dpi=figure.dpi, metadata={maker: "fuaudit", **dates})
    return buffer.getvalue()


Point = tuple[str, float, Check | Interval]
"""A label, an x value, and a y value with its interval."""


def leakage_against_cost(result: CompareResult) -> Figure:
    done = [method for method in result.methods if method.status == "done"]
    is_audited = any(method.checks for method in done)
    names = ("influence", "deletion_auc") if is_audited else ("test_accuracy",)
    panels: dict[str, list[Point]] = {name: [] for name in names}
    for name, method in product(names, done):
        if y := method.checks.get(name) or method.figures.get(name):
            panels[name].append((method.name, method.figures["seconds"].value or 0, y))
    return _scatters(panels, "Seconds to unlearn", is_log=True)


def leakage_against_accuracy(result: DefendResult) -> Figure:
    tried = [trial for trial in result.trials if trial.checks]
    name = "residual_auc" if result.threat == "after-only" else "deletion_auc"
    # The names are too long to stand beside their points, so points get numbers and a key.
    points: list[Point] = [
        (str(at), 100 * (trial.checks["accuracy_drop"].value or 0), trial.checks[name])
        for at, trial in enumerate(tried)
    ]
    key = "\n".join(f"{at:>2}  {name_of(trial)}" for at, trial in enumerate(tried))
    x_limit = 100 * tried[0].checks["accuracy_drop"].limit if tried else None
    return _scatters({name: points}, "Points of accuracy lost", key=key, x_limit=x_limit)


def _scatters(
    panels: Mapping[str, Sequence[Point]],
    xlabel: str,
    is_log: bool = False,
    key: str = "",
    x_limit: float | None = None,
) -> Figure:
    """One scatter plot per panel, side by side. `key` is printed to their right."""
    shown = {name: [p for p in points if p[2].value is not None] for name, points in panels.items()}
    shown = {name: points for name, points in shown.items() if points} or shown
    figure = Figure((max(9.5, 6.5 * len(shown)), 5.5), dpi=130, layout="constrained")
    plots = [figure.add_subplot(1, len(shown), at + 1, xlabel=xlabel) for at in range(len(shown))]
    for axes, (name, points) in zip(plots, shown.items(), strict=True):
        _scatter(axes, points, name, is_log, x_limit)
    if key:
        style: Any = {"family": "monospace", "fontsize": 8, "linespacing": 1.6, "va": "top"}
        # The key's width is estimated from its letters: a measured width depends on the dpi.
        inches = 0.3 + 0.62 * style["fontsize"] / 72 * max(map(len, key.splitlines()))
        width, height = figure.get_size_inches()
        figure.set_size_inches(width, max(height, 1.4 + 0.2 * len(key.splitlines())))
        share = max(0.4, 1 - inches / width)
        figure.set_layout_engine("constrained", rect=(0, 0, share, 1))
        figure.text(share + 0.01, 0.94, key, parse_math=False, **style)
    if CHECKS.keys() & shown:
        handles = [
            plots[0].plot([], [], mark, color=colour, label=name)[0]
            for name, (mark, colour) in MARKS.items()
        ]
        title = "This check's verdict. The band is what the limits allow."
        figure.legend(
            handles=handles, loc="outside lower center", ncols=3, frameon=False, title=title
        )
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes, points in zip(plots, shown.values(), strict=True):
        _label_points(axes, points)
    return figure


def _scatter(
    axes: Axes, points: Sequence[Point], name: str, is_log: bool, x_limit: float | None
) -> None:
    marks = [MARKS.get(y.verdict, NEUTRAL) if isinstance(y, Check) else NEUTRAL for *_, y in points]
    for (_, x, y), (mark, colour) in zip(points, marks, strict=True):
        axes.plot(x, y.value or 0, mark, color=colour, zorder=3)
    checks = [y for *_, y in points if isinstance(y, Check)]
    allowed = CHECKS[name].allowed(checks[0].limit) if checks else None
    title = f"{CHECKS[name].title} ({name})" if name in CHECKS else "Accuracy on unseen records"
    axes.set_title(title)
    if is_log:
        axes.set_xscale("log")
    elif any(x > 10 for _, x, _ in points):
        axes.set_xscale("symlog", linthresh=5, linscale=2)
        axes.set_xticks([0, 1, 2, 3, 4, 5, 10, 20, 50])
    axes.margins(0.1)
    # One very wide interval must not squeeze all the points together.
    heights = [y.value or 0 for *_, y in points] + [*(allowed or ())][1:]
    low, high = min(heights, default=0), max(heights, default=1)
    axes.set_ylim(low - (room := 0.12 * (high - low) or 0.05), high + room)
    left, right = axes.get_xlim()
    if allowed:
        right = right if x_limit is None else max(right, 1.1 * x_limit)
        band = [left, x_limit or right]
        axes.fill_between(band, *allowed, color="#1a7f37", alpha=0.07, linewidth=0)
    axes.set_xlim(left, right)
    for (_, x, y), (_, colour) in zip(points, marks, strict=True):
        if y.low is not None and y.high is not None:
            axes.plot([x, x], [y.low, y.high], color=colour, alpha=0.35, linewidth=1)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    if axes.get_xlim()[1] > 20 * axes.get_xlim()[0]:
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)


def _label_points(axes: Axes, points: Sequence[Point]) -> None:
    """Each label takes the nearest place that covers no point and no other label."""

    def place(label: Annotation, rise: int, side: int) -> None:
        label.set(position=(side * (6 + abs(rise) / 3), rise), ha="left" if side > 0 else "right")

    style: Any = {"textcoords": "offset points", "fontsize": 8, "va": "center"}
    leader = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5}
    spots = [(x, y.value or 0) for _, x, y in points]
    taken = [Bbox([pixel - 6, pixel + 6]) for pixel in map(axes.transData.transform, spots)]
    for (name, *_), spot in zip(points, spots, strict=True):
        label = axes.annotate(printable(name), spot, (0, 0), parse_math=False, **style)
        costs = {}
        for rise, side in product((0, 9, -9, 18, -18, 27, -27, 36, -36, 45, -45), (1, -1)):
            place(label, rise, side)
            box = label.get_window_extent()
            is_inside = axes.bbox.contains(*box.p0) and axes.bbox.contains(*box.p1)
            costs[rise, side] = 100 * (not is_inside) + box.count_overlaps(taken)
            if not costs[rise, side]:
                break
        rise, side = min(costs, key=costs.__getitem__)
        place(label, rise, side)
        taken.append(label.get_window_extent())
        if abs(rise) > 9:
            axes.annotate(
                "", spot, label.get_position(), textcoords="offset points", arrowprops=leader
            )

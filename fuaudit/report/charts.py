"""Pictures of results."""

import io
from collections.abc import Sequence
from itertools import product

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullFormatter
from matplotlib.transforms import Bbox

from fuaudit.audit.checks import CHECKS
from fuaudit.report.text import printable
from fuaudit.studies.result import CompareResult, MethodResult

# A shape as well as a colour, so that the colour is never the only sign.
MARKS = {"pass": ("o", "#1a7f37"), "inconclusive": ("s", "#9a6700"), "fail": ("X", "#c1121f")}
NEUTRAL = "o", "#44546a"


def picture(figure: Figure, suffix: str) -> bytes:
    buffer, kind = io.BytesIO(), suffix.lower().lstrip(".")
    figure.savefig(
        buffer, format=kind, metadata={"Software" if kind == "png" else "Creator": "fuaudit"}
    )
    return buffer.getvalue()


def leakage_against_cost(result: CompareResult) -> Figure:
    done = [own for own in result.methods if own.status == "done"]
    measured = [
        n
        for n in ("influence", "deletion_auc")
        if any(n in own.checks and own.checks[n].value is not None for own in done)
    ]
    names = measured or ["test_accuracy"]
    figure = Figure((6.5 * len(names), 5.5), dpi=130, layout="constrained")
    panels = [figure.add_subplot(1, len(names), at + 1) for at in range(len(names))]
    points = [_scatter(axes, done, name) for axes, name in zip(panels, names, strict=True)]
    if measured:
        handles = [
            panels[0].plot([], [], mark, color=colour, label=name)[0]
            for name, (mark, colour) in MARKS.items()
        ]
        figure.legend(
            handles=handles,
            loc="outside lower center",
            ncols=3,
            frameon=False,
            title="This check's verdict. The band is its allowed range.",
        )
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes, own in zip(panels, points, strict=True):
        label_points(axes, own)
    return figure


def _scatter(
    axes: Axes, methods: Sequence[MethodResult], name: str
) -> list[tuple[str, float, float]]:
    points, bars = [], []
    for method in methods:
        check, seconds = method.checks.get(name), method.figures["seconds"].value
        own = check or method.figures.get(name)
        if own and own.value is not None and seconds:
            mark, colour = MARKS.get(check.verdict, NEUTRAL) if check else NEUTRAL
            axes.plot(seconds, own.value, mark, color=colour, zorder=3)
            points.append((method.name, seconds, own.value))
            bars.append(([seconds, seconds], [own.low or own.value, own.high or own.value], colour))
    limits = [method.checks[name].limit for method in methods if name in method.checks]
    if limits:
        floor, ceiling = CHECKS[name].allowed(limits[0])
        axes.axhspan(
            max(floor, 0.5) if "auc" in name else floor,
            ceiling,
            color="#1a7f37",
            alpha=0.07,
            linewidth=0,
        )
    title = f"{CHECKS[name].title} ({name})" if name in CHECKS else "Accuracy on unseen records"
    axes.set(xscale="log", xlabel="Seconds to unlearn", title=title)
    axes.margins(0.12)
    # One very wide interval must not squeeze all the points together.
    axes.set_ylim(axes.get_ylim())
    for x, y, colour in bars:
        axes.plot(x, y, color=colour, alpha=0.35, linewidth=1)
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    if axes.get_xlim()[1] > 20 * axes.get_xlim()[0]:
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    return points


def label_points(axes: Axes, points: Sequence[tuple[str, float, float]]) -> None:
    """Each label takes the nearest place that covers no point and no other label."""
    taken = [Bbox([own - 6, own + 6]) for own in (axes.transData.transform(p[1:]) for p in points)]
    for name, x, y in points:
        leader = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5}
        label = axes.annotate(
            printable(name),
            (x, y),
            (0, 0),
            textcoords="offset points",
            fontsize=8,
            va="center",
            parse_math=False,
        )
        for rise, side in product((0, 9, -9, 18, -18, 27, -27, 36, -36, 45, -45), (1, -1)):
            label.set(
                position=(side * (6 + abs(rise) / 3), rise), ha="left" if side > 0 else "right"
            )
            if not label.get_window_extent().count_overlaps(taken):
                break
        taken.append(label.get_window_extent())
        if abs(rise) > 9:
            axes.annotate(
                "", (x, y), label.get_position(), textcoords="offset points", arrowprops=leader
            )

"""Draws the charts and galleries of `report.marks` on Matplotlib axes."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import Circle
from matplotlib.ticker import MaxNLocator

from eigenspace.backend.arrays import Floats
from eigenspace.plot.labels import AS_TEXT, Labels
from eigenspace.report.marks import (
    DIVERGING,
    GREY,
    INK,
    PALE,
    RAMP,
    SOFT,
    Arrows,
    Axis,
    Bars,
    Cells,
    Chart,
    Cloud,
    Colouring,
    Dots,
    Gallery,
    Line,
    Rule,
    Ticks,
)

_SHAPES = "o^sD"
_LINES: dict[str, dict[str, Any]] = {
    "solid": {"linewidth": 1.5},
    "dashed": {"linewidth": 1.1, "linestyle": "--"},
    "hair": {"linewidth": 0.6},
    "beaded": {"linewidth": 1.5, "marker": "o", "markersize": 3.5},
}
_AZIMUTH, _ELEVATION = 0.6, 0.42
_OBLIQUE = np.array(
    [
        [np.cos(_AZIMUTH), np.sin(_AZIMUTH), 0],
        [
            -np.sin(_AZIMUTH) * np.sin(_ELEVATION),
            np.cos(_AZIMUTH) * np.sin(_ELEVATION),
            np.cos(_ELEVATION),
        ],
    ]
)


class Painter:
    """Draws two axes (`plane`) of a chart. A scatter plot needs a `cloud` and a `colouring`."""

    def __init__(
        self,
        ax: Axes,
        chart: Chart,
        plane: tuple[int, int] = (0, 1),
        cloud: Cloud | None = None,
        colouring: Colouring | None = None,
        ellipses: bool = True,
    ):
        self._ax, self._chart, self._plane = ax, chart, plane
        self._cloud, self._colouring, self._ellipses = cloud, colouring, ellipses
        self._view = _OBLIQUE if chart.frame == "space" else np.eye(len(chart.axes))[list(plane)]
        self._labels = Labels(ax)
        self._legend: list[tuple[object, str]] = []
        self._scale: tuple[Any, str, Ticks] | None = None

    def paint(self, *, keyed: bool = True) -> Axes:
        """Unless `keyed`, it leaves out the legend and the colour scale."""
        for mark in self._chart.marks:
            getattr(self, f"_{type(mark).__name__.lower()}")(mark)
        self._frame(*(self._chart.axes[i] for i in self._plane))
        if keyed and self._legend:
            self._add_legend()
        if keyed and self._scale:
            self._add_scale(*self._scale)
        return self._ax

    def _dots(self, dots: Dots) -> None:
        assert self._cloud
        assert self._colouring
        ax, at = self._ax, self._flat(dots.at)
        drawn = self._cloud.drawn if dots.drawn is None else dots.drawn
        size = 7 if len(drawn) > 1000 else 13 if len(drawn) > 250 else 24
        size //= 2 if self._chart.frame == "pairs" else 1
        alpha = (0.6 if len(drawn) > 1000 else 0.85) / (1 + dots.faint)
        entries: list[tuple[object, str]] = []
        for group in self._colouring.groups:
            style: dict[str, Any] = {"color": group.colour, "marker": _SHAPES[group.shape]}
            rows, scale = np.intersect1d(group.rows, drawn), self._colouring.scale
            if scale and not group.colour:
                style = {"c": scale.values[rows], "cmap": _colour_map(RAMP)}
                style |= {"vmin": scale.ticks[0][0], "vmax": scale.ticks[-1][0]}
            points = ax.scatter(at[rows, 0], at[rows, 1], size, alpha=alpha, linewidths=0, **style)
            if scale and not group.colour:
                self._scale = points, self._colouring.title, scale.ticks
            entries += [(points, group.name)] * bool(group.name)
            if dots.outlined and group.centre is not None:
                centre = self._view @ group.centre
                ax.scatter(centre[0], centre[1], s=90, edgecolors=INK, zorder=3, **style)
                self._labels.add(group.name, centre, np.pi / 2, color=INK, fontweight="bold")
                if self._ellipses and group.spread is not None:
                    ellipse = centre + _ellipse(self._view @ group.spread @ self._view.T)
                    ax.plot(*ellipse.T, color=group.colour, linewidth=0.8, alpha=0.7)
        self._legend[:0] = entries  # directly below the legend's title
        self._labels.avoid(at[drawn])
        for row in dots.named:
            self._labels.add(self._cloud.short_names[row], at[row], np.pi / 2, rank=1, color=SOFT)

    def _line(self, line: Line) -> None:
        at = self._flat(line.at)
        (drawn,) = self._ax.plot(*at.T, color=line.colour, **_LINES[line.style])
        self._legend += [(drawn, line.legend)] * bool(line.legend)
        if line.end:
            self._labels.add(line.end, at[-1], _angle(at[-1] - at[-2]), fontweight="bold")

    def _bars(self, bars: Bars) -> None:
        draw = self._ax.barh if bars.lying else self._ax.bar
        drawn = draw(bars.places, bars.sizes, 0.72, color=bars.colour)
        self._legend += [(drawn, bars.legend)] * bool(bars.legend)
        if bars.intervals is not None:
            span = self._ax.hlines if bars.lying else self._ax.vlines
            span(bars.places, bars.intervals[:, 0], bars.intervals[:, 1], color=INK, linewidth=1)

    def _cells(self, cells: Cells) -> None:
        style: dict[str, Any] = {"cmap": _colour_map(DIVERGING if cells.reach else RAMP)}
        style |= {"vmin": -cells.reach, "vmax": cells.reach} if cells.reach else {}
        mesh = self._ax.pcolormesh(cells.across, cells.up, cells.values, shading="nearest", **style)
        self._ax.set_facecolor(PALE)
        self._scale = mesh, cells.legend, ()

    def _arrows(self, arrows: Arrows) -> None:
        tips, dashes = arrows.tips @ self._view.T, "--" if arrows.dashed else "-"
        style: dict[str, Any] = {"color": arrows.colour, "linewidth": 0.9, "linestyle": dashes}
        shape = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, "mutation_scale": 9}
        for i in np.argsort(-np.hypot(*tips.T), kind="stable")[: arrows.most]:
            self._ax.annotate("", tuple(tips[i]), (0, 0), arrowprops=style | shape)
            self._ax.update_datalim([tips[i]])
            self._labels.add(arrows.names[i], tips[i], _angle(tips[i]), color=arrows.colour)
            self._labels.avoid(np.linspace(0.3, 1, 15)[:, None] * tips[i])
        if arrows.legend:
            self._legend.append((self._ax.plot([], **style)[0], arrows.legend))

    def _rule(self, rule: Rule) -> None:
        ax = self._ax
        (ax.axhline if rule.axis else ax.axvline)(rule.value, color=GREY, linestyle="--", lw=0.9)
        position = (0, rule.value) if rule.axis else (rule.value, 0)
        transform = ax.get_yaxis_transform() if rule.axis else ax.get_xaxis_transform()
        self._labels.add(rule.name, position, np.pi / 4, xycoords=transform, color=SOFT)

    def _frame(self, across: Axis, up: Axis) -> None:
        ax, frame = self._ax, self._chart.frame
        ax.set_title(self._chart.title, loc="left", **AS_TEXT)
        ax.set_xlabel(across.title, **AS_TEXT)
        ax.set_ylabel(up.title, **AS_TEXT)
        ax.spines[["top", "right"]].set_visible(False)
        ax.use_sticky_edges = False
        ax.margins(0 if frame == "map" else 0.06)
        sides = (across, ax.xaxis, ax.axvline, ax.set_xlim), (up, ax.yaxis, ax.axhline, ax.set_ylim)
        for axis, ticks, draw_zero, set_limits in sides:
            if axis.kind == "signed":
                draw_zero(0, color=GREY, linewidth=0.6, zorder=0.5)
            elif axis.kind == "count":
                ticks.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
            elif axis.kind == "size":
                set_limits(0)
            elif axis.kind == "date":
                locator = AutoDateLocator(minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
                ticks.set_major_locator(locator)
                ticks.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
            if axis.ticks:
                is_upright = axis is across and frame == "map"
                shown = axis.ticks if axis is up or is_upright else _spaced(axis.ticks)
                ticks.set_ticks(*zip(*shown, strict=True), rotation=90 * is_upright, **AS_TEXT)
        if up.kind == "log":
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")
        if up.kind == "list":
            ax.set_ylim(len(up.ticks) - 0.5, -0.5)
        if frame == "circle":
            ax.add_patch(Circle((0, 0), 1, fill=False, color=GREY, linewidth=0.8))
            ax.set(xlim=(-1.3, 1.3), ylim=(-1.2, 1.2), aspect="equal")
        elif frame in ("square", "space"):
            ax.set_aspect("equal", adjustable="datalim")
        if frame == "space":
            ax.set_axis_off()

    def _flat(self, points: Floats) -> Floats:
        """Not by a product alone, which would spread a NaN to the other coordinate."""
        return points @ self._view.T if self._chart.frame == "space" else points[:, self._plane]

    def _add_scale(self, colours: Any, title: str, ticks: Ticks) -> None:
        bar = self._ax.figure.colorbar(colours, cax=self._ax.inset_axes((1.03, 0, 0.03, 0.8)))
        bar.set_label(title, **AS_TEXT)
        if ticks:
            bar.set_ticks([place for place, _ in ticks], labels=[n for _, n in ticks], **AS_TEXT)

    def _add_legend(self) -> None:
        """Names are set afterwards, because Matplotlib drops entries that start with `_`."""
        handles, names = zip(*self._legend, strict=True)
        is_beside = self._colouring is not None or self._chart.frame == "circle"
        position = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if is_beside else {"loc": "best"}
        legend = self._ax.legend(
            handles, [""] * len(names), frameon=False, fontsize="small", **position
        )
        if self._colouring is not None:
            legend.set_title(self._colouring.title)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, **AS_TEXT)
        legend.get_title().set(**AS_TEXT)


def paint_pairs(ax: Axes, chart: Chart, cloud: Cloud, colouring: Colouring) -> Axes:
    """The lower triangle of a grid inside `ax`, which has each plane of the chart."""
    side = len(chart.axes) - 1
    for across, up in itertools.combinations(range(side + 1), 2):
        panel = ax.inset_axes((across / side, 1 - up / side, 0.94 / side, 0.94 / side))
        Painter(panel, chart, (across, up), cloud, colouring).paint(keyed=up == 1)
        panel.set_title("", loc="left")
        if across:
            panel.set(ylabel="", yticklabels=[])
        if up < side:
            panel.set(xlabel="", xticklabels=[])
    ax.set_title(chart.title, loc="left")
    ax.set_axis_off()
    return ax


def paint_gallery(ax: Axes, gallery: Gallery) -> Axes:
    height, width = gallery.rows[0][0].pixels.shape[:2]
    top, tall = 0.0, height / width
    for row in gallery.rows:
        for i, image in enumerate(row):
            ax.imshow(image.pixels, extent=(1.08 * i, 1.08 * i + 1, top + tall, top))
            caption = image.caption.replace(" (", "\n(")
            ax.text(
                1.08 * i + 0.5, top + tall + 0.04, caption, ha="center", va="top", size="x-small"
            )
        top += tall + (0.7 if row[0].caption else 0.08)
    ax.set(xlim=(0, 1.08 * len(gallery.rows[0])), ylim=(top, 0))
    ax.set_title(gallery.title, loc="left")
    ax.set_axis_off()
    return ax


def _spaced(ticks: Ticks) -> Ticks:
    """Those that are at least a twentieth of the axis apart."""
    shown = [ticks[0]]
    for place, name in ticks[1:]:
        if place - shown[-1][0] >= ticks[-1][0] / 20:
            shown.append((place, name))
    return tuple(shown)


def _colour_map(shades: tuple[str, ...]) -> LinearSegmentedColormap:
    return LinearSegmentedColormap.from_list("", shades)


def _angle(step: Floats) -> float:
    return float(np.arctan2(step[1], step[0]))


def _ellipse(spread: Floats) -> Floats:
    values, vectors = np.linalg.eigh(spread)
    angles = np.linspace(0, 2 * np.pi, 73)
    return np.asarray(
        np.column_stack([np.cos(angles), np.sin(angles)]) * values.clip(0) ** 0.5 @ vectors.T
    )

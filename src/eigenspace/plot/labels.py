"""Text labels next to points, repositioned at every draw so that they never overlap."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.text import Text

from eigenspace.backend.arrays import Floats
from eigenspace.report.marks import GREY

AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # `$` in a name is not math
_ANGLES = np.radians([0, 30, -30, 60, -60, 90, -90, 120, -120, 150, -150, 180])
_DISTANCES = np.array([4, 13, 24, 36])  # points


class Labels(Artist):
    """Puts each label in the least crowded free spot near its point, or hides it if none is."""

    def __init__(self, ax: Axes):
        super().__init__()
        self._ax = ax
        self._labels: list[tuple[int, Any, float]] = []
        self._crowd = np.zeros((0, 2))
        self.set_zorder(0)  # so that it runs before the labels are drawn
        self.set_in_layout(False)
        ax.add_artist(self)

    def add(self, text: str, point: Any, angle: float, rank: int = 0, **style: Any) -> None:
        """`angle` is the preferred direction from the point. Lower ranks are placed first."""
        style.setdefault("xycoords", self._ax.transData)
        label = self._ax.annotate(
            text,
            tuple(point),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize="small",
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0},
            path_effects=[withStroke(linewidth=2, foreground="white", alpha=0.8)],
            in_layout=False,
            zorder=5,
            **style | AS_TEXT,
        )
        self._labels.append((rank, label, angle))

    def avoid(self, points: Floats) -> None:
        self._crowd = np.vstack([self._crowd, points])

    def draw(self, renderer: Any) -> None:
        frame, unit = self._ax.bbox, renderer.points_to_pixels(1.0)
        crowd = self._ax.transData.transform(self._crowd)
        taken = np.zeros((0, 4))  # centres and half sizes
        labels = sorted(self._labels, key=lambda entry: entry[0])
        points = np.array([label.xycoords.transform(label.xy) for _, label, _ in labels])
        for i, (rank, label, angle) in enumerate(labels):
            label.set_visible(True)
            size = Text.get_window_extent(label, renderer).size
            half = np.divide(size, 2) + unit
            distances = _DISTANCES[: 2 if rank else None, None, None]
            towards = np.column_stack([np.cos(angle + _ANGLES), np.sin(angle + _ANGLES)])
            offsets = (unit * distances * towards + half * np.clip(2 * towards, -1, 1)).reshape(
                -1, 2
            )
            spots = (points[i] + offsets)[:, None]
            costs = (distances[:, 0] / 3 + np.abs(_ANGLES) / 1.5).ravel()
            costs += 1.5 * np.minimum((np.abs(spots - crowd) < half).all(axis=2).sum(axis=1), 4)
            away = np.linalg.norm(np.maximum(np.abs(spots - points) - half, 0), axis=2)
            costs += 6 * (away.min(axis=1) < away[:, i])  # penalize being nearer another point
            blocked = (np.abs(spots - taken[:, :2]) < half + taken[:, 2:]).all(axis=2).any(axis=1)
            blocked |= ((spots - half < frame.min) | (spots + half > frame.max)).any(axis=(1, 2))
            best = int(np.where(blocked, np.inf, costs).argmin())
            label.set_visible(not blocked[best])
            label.xyann = tuple(offsets[best] / unit)
            assert label.arrow_patch is not None
            label.arrow_patch.set_visible(best >= len(_ANGLES))
            if not blocked[best]:
                taken = np.vstack([taken, [*spots[best, 0], *half]])

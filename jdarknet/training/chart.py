"""Loss and validation score against the iteration."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jdarknet.data.pictures import new_figure, write_figure
from jdarknet.formats.files import copy_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS = 2000

type Runs = Mapping[str, Sequence[dict[str, Any]]]  # the metrics of each, by its name


def draw_chart(runs: Runs, score_name: str, path: Path, *copies: Path) -> None:
    write_figure(path, _chart(runs, score_name))
    for copy in copies:
        copy_file(path, copy)


def chart_pixels(runs: Runs, score_name: str) -> np.ndarray:
    """Always of one size, as the frames of a video must be."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(_chart(runs, score_name))
    canvas.figure.set_size_inches(8, 6)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def _chart(runs: Runs, score_name: str) -> Figure:
    scored = any("score" in row for rows in runs.values() for row in rows)
    figure = new_figure(8, 6 if scored else 4)
    axes = figure.subplots(1 + scored, sharex=True, squeeze=False)[:, 0]
    for name, rows in runs.items():
        thinned, scores = rows[:: len(rows) // _POINTS + 1], [row for row in rows if "score" in row]
        iterations = [row["iteration"] for row in thinned]
        (line,) = axes[0].plot(iterations, [row["average_loss"] for row in thinned], label=name.replace("$", r"\$"))
        if scores:
            axes[1].plot(
                [row["iteration"] for row in scores], [row["score"] for row in scores], "o-", color=line.get_color()
            )
    axes[0].set(
        ylabel="loss", yscale="log" if all(row["loss"] > 0 for rows in runs.values() for row in rows) else "linear"
    )
    axes[0].legend(fontsize="small")
    axes[-1].set(xlabel="iteration", **({"ylabel": score_name} if scored else {}))
    for panel in axes:
        panel.grid(alpha=0.3)
    return figure

"""A report's curves and its confusion matrix."""

from pathlib import Path

import numpy as np

from jdarknet.data.pictures import new_figure, write_figure
from jdarknet.reporting.curves import RECALLS, THRESHOLDS
from jdarknet.reporting.findings import NOTHING, Findings

_CURVES, _CONFUSED = 10, 24  # the most classes that can be told apart
_LETTERS = 24


def _label(findings: Findings, kind: int) -> str:
    """The number, if matplotlib's font lacks the name's letters."""
    from matplotlib import font_manager

    name = "nothing" if kind == NOTHING else findings.names[kind]
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return f"class {kind}"
    return (name if len(name) <= _LETTERS else f"{name[: _LETTERS - 1]}…").replace("$", r"\$")


def draw_curves(findings: Findings, path: Path) -> None:
    curves, figure = findings.curves, new_figure(12, 5)
    left, right = figure.subplots(1, 2)
    present = np.flatnonzero(curves.truths)
    shown = np.sort(present[np.argsort(-curves.truths[present], kind="stable")][:_CURVES])
    for kind, f1 in zip(shown, curves.above.f1[shown]):
        label = f" {_label(findings, kind)}: {curves.average_precision[kind]:.2f}"  # a leading _ would hide it
        left.plot(RECALLS, curves.precisions[kind], linewidth=1.2, label=label)
        right.plot(THRESHOLDS, f1, linewidth=1.2)
    if len(present):
        label = f" all {len(present)} present: {curves.average_precision[present].mean():.2f}"
        left.plot(RECALLS, curves.precisions[present].mean(0), "k", linewidth=2.5, label=label)
        title = "average precision" + "\nof the commonest" * (len(shown) < len(present))
        figure.legend(title=title, loc="outside right upper")
    overall = curves.above.summed().f1
    right.plot(THRESHOLDS, overall, "k", linewidth=2.5)
    right.axvline(curves.suggested, color="k", linestyle=":")
    best = overall[np.searchsorted(THRESHOLDS, curves.suggested)]
    left.set(title="Precision against recall", xlabel="recall", ylabel="precision")
    right.set(title=f"F1 of all is best, {best:.2f}, at {curves.suggested:g}", xlabel="threshold", ylabel="F1")
    for panel in left, right:
        panel.set(xlim=(0, 1), ylim=(0, 1.02))
        panel.grid(alpha=0.3)
    write_figure(path, figure)


def draw_confusion(findings: Findings, path: Path) -> None:
    counts = findings.counts
    present, mistakes = (
        np.flatnonzero(counts.truths + counts.predictions),
        counts.truths + counts.predictions - 2 * counts.hits,
    )
    kinds = sorted(present[np.argsort(-mistakes[present], kind="stable")][:_CONFUSED].tolist())
    title = f"Confusions: {findings.condition}"
    if len(kinds) < len(present):
        title += f"\n(the {len(kinds)} of {len(present)} classes with the most mistakes)"
    if findings.overall["task"] == "detector":
        kinds.append(NOTHING)
    table = np.array([[findings.confusion[true, predicted] for predicted in kinds] for true in kinds])
    totals = np.append(counts.truths, table[-1].sum())[kinds]
    shares = table / np.maximum(totals, 1)[:, None]

    side = max(0.42 * len(kinds) + 2.5, 6)
    figure = new_figure(side + 1, side)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the row", shrink=0.8)
    for row, column in np.argwhere(table).tolist():
        colour, size = "w" if shares[row, column] > 0.5 else "k", "medium" if len(kinds) < 8 else "x-small"
        axes.text(column, row, str(table[row, column]), ha="center", va="center", color=colour, size=size)
    labels = [_label(findings, kind) for kind in kinds]
    axes.set_xticks(range(len(kinds)), labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(kinds)), labels)
    axes.set(title=title, xlabel="predicted", ylabel="labelled")
    write_figure(path, figure)

"""Render a comparison as one page with plots, which needs no network."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from latentry.dataset.vectors import Vectors
from latentry.images.pictures import data_uri
from latentry.schemas.comparison import CLASSIFIERS, Estimate, SetComparison
from latentry.support.messages import byte_size, printable
from latentry.validation.report.page import COLOURS, render_template

MAP_ROWS = 1000

_INCHES = 10


def comparison_page(result: SetComparison, samples: Sequence[Vectors]) -> bytes:
    """`samples` has some vectors of each release, if their images differ."""
    plots = {}
    if result.chance is not None:
        plots["Accuracy, with 95% intervals"] = _accuracy(result)
        plots["Accuracy and size"] = _accuracy_by_size(result)
    if result.distances:
        plots["The sets along the reference's first two principal axes"] = _map(result, samples)
        plots["Kernel distance, with 95% intervals"] = _kernel_distances(result)
    uris = {title: _uri(figure) for title, figure in plots.items()}
    return render_template("comparison.html", result=result, plots=uris)


def _accuracy(result: SetComparison) -> Figure:
    figure = _figure(1 + 0.4 * len(result.scores))
    names = [score.name for score in result.scores]
    for axes, name in zip(figure.subplots(1, 2, sharey=True), CLASSIFIERS, strict=True):
        _intervals(axes, names, [score.accuracy[name] for score in result.scores])
        axes.set_title(CLASSIFIERS[name])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _accuracy_by_size(result: SetComparison) -> Figure:
    axes = (figure := _figure(4)).subplots()
    for number, score in enumerate(result.scores):
        point = score.row_bytes, score.mean_accuracy
        axes.scatter(*point, color=_colour(number), label=_plain(score.name))
    axes.set(xlabel="size of a latent", ylabel="mean of k-NN and probe")
    axes.set_xscale("log", base=2)
    axes.set_xlim(axes.get_xlim()[0] / 2, axes.get_xlim()[1] * 2)
    axes.xaxis.set_major_formatter(lambda size, _: byte_size(size))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _kernel_distances(result: SetComparison) -> Figure:
    axes = (figure := _figure(1 + 0.4 * len(result.distances))).subplots()
    estimates = [
        Estimate(value=each.kernel_distance, low=low, high=high)
        for each in result.distances
        for low, high in [each.kernel_interval]
    ]
    _intervals(axes, result.releases[1:], estimates, first_colour=1)
    axes.axvline(0, color="gray", linewidth=1)
    return figure


def _map(result: SetComparison, samples: Sequence[Vectors]) -> Figure:
    axes, centre = (figure := _figure(5)).subplots(), samples[0].mean(0)
    directions = np.linalg.svd(samples[0] - centre, full_matrices=False).Vh[:2]
    for number, (name, vectors) in enumerate(zip(result.releases, samples, strict=True)):
        x, y = (directions @ (vectors - centre).T)[[0, -1]]  # a latent may have only one value
        axes.scatter(x, y, 14, _colour(number), alpha=0.5, linewidths=0, label=name)
    figure.legend(loc="outside right upper", frameon=False, markerscale=2)
    return figure


def _intervals(
    axes: Axes, names: list[str], estimates: list[Estimate], first_colour: int = 0
) -> None:
    for row, each in enumerate(estimates):
        axes.hlines(-row, each.low, each.high, _colour(first_colour + row))
        axes.plot(each.value, -row, "o", color=_colour(first_colour + row))
    axes.set_yticks(-np.arange(len(names)), map(_plain, names))
    axes.set_ylim(0.5 - len(names), 0.5)
    axes.grid(axis="x", alpha=0.3)


def _figure(height: float) -> Figure:
    return Figure((_INCHES, height), layout="constrained")


def _colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def _plain(text: str) -> str:
    return printable(text).replace("$", r"\$")  # or Matplotlib would read it as mathematics


def _uri(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return data_uri(file.getvalue(), "png")

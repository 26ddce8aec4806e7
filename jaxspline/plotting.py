"""Pictures of bases, fits and selections, drawn with Matplotlib."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.colors import LinearSegmentedColormap, LogNorm
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.figure import Figure
except ModuleNotFoundError as error:
    raise ModuleNotFoundError('Plots need Matplotlib. Install jaxspline with its "plot" extra.') from error

from .bases import RBF, Basis
from .bases._spline import fine_grid
from .columns import as_vector, check_aligned, check_lengths, read, read_beside
from .dispatch import Array
from .exceptions import UndefinedStatistic, suppress_warnings
from .factors import read_response
from .fitting.additive_result import AdditiveFit
from .fitting.effects import Effect
from .fitting.many_result import Fits
from .fitting.result import OFFSET_NOTE, Fit
from .inputs import Labels
from .model.links import Logit
from .nn import KANLayer
from .selection.result import Selection

# Past this many rows, points are slow to draw and hide each other, so their density is drawn.
_MOST_POINTS = 20_000
_MOST_KNOT_MARKS = 200
_MOST_PANELS = 8
# Up to this many curves have a colour, a band and a name each. Past the second count, a sample is drawn.
_MOST_NAMED_CURVES = 10
_MOST_CURVES = 2000
# The average offset is sought this far from 0, on a link's scale.
_WIDEST_OFFSET = 200.0

# From values of x to places on an axis.
Scale: TypeAlias = Callable[[np.ndarray], np.ndarray]


def plot_basis(basis: Basis, ax: Axes | None, derivative: int) -> Axes:
    basis.check_placed()
    extent = np.array([-1.0, 1.0]) if basis.boundary is None else np.asarray(basis.boundary)
    if isinstance(basis, RBF) and extent[0] == extent[1]:
        extent = extent + np.array([-3, 3]) * np.asarray(basis.width)
    x = fine_grid(basis, extent)
    ax = _axes(ax)
    ax.plot(x, np.asarray(basis(x, derivative)), linewidth=1.5)
    _mark_knots(ax, np.asarray(basis.knots))
    _label(ax, "x", type(basis).__name__ + (f", derivative {derivative}" if derivative else ""))
    return ax


def plot_fit(fit: Fit, x: Any, y: Any, ax: Axes | None, offset: Any) -> Axes:
    if (x is None) != (y is None):
        raise ValueError("Pass both x and y to draw the data, or neither.")
    if x is None and offset is not None:
        raise ValueError("offset is that of the rows to draw. Pass their x and y too.")
    labels = fit.labels
    extent = fit.domain
    options = {}
    if x is not None:
        x, y, offset, labels = _read_rows(fit, x, y, offset)
        if offset is not None and not isinstance(fit.likelihood.link, Logit):
            y = y - offset if fit.likelihood.is_quadratic else y * np.exp(-offset)
            labels = labels._replace(y=f"{labels.y}, at offset 0")
        elif offset is not None or OFFSET_NOTE in fit.notes:
            options["offset"] = _average_offset(fit, x, y)
            labels = labels._replace(y=f"{labels.y}, with the curve at the average offset")
        if fit.basis.periodic and len(x):
            extent = np.array([x.min(), x.max()])

    ax = _axes(ax)
    scale = _scale_of(ax, extent, labels.dates)
    if x is not None:
        _draw_rows(ax, scale(x), y)
    cycles = np.ptp(extent) / np.ptp(fit.domain)
    grid = fine_grid(fit.basis, extent, int(np.clip(200 * cycles, 512, 20_000)))
    draw_curve(ax, fit, grid, scale, **options)
    _mark_knots(ax, scale(fit.knots[(fit.knots >= extent[0]) & (fit.knots <= extent[1])]))
    _label(ax, labels.x, labels.y)
    return ax


def _read_rows(fit: Fit, x: Any, y: Any, offset: Any) -> tuple[np.ndarray, np.ndarray, Array | None, Labels]:
    """The rows that can be drawn, and what to call them."""
    check_aligned(x=x, y=y, offset=offset)
    predictor = read("x", x)
    response = read_response("y", y, is_binary=fit.likelihood.is_binary)
    x = np.asarray(as_vector("x", predictor.values), float)
    y = np.asarray(as_vector("y", response.values), float)
    check_lengths(x=x, y=y)
    known = np.isfinite(x) & np.isfinite(y)
    offset = read_beside("offset", offset, x.shape)
    if offset is not None:
        offset = np.broadcast_to(offset, x.shape)
        known &= np.isfinite(offset)
        offset = offset[known]
    labels = Labels(
        predictor.name or fit.labels.x, response.name or fit.labels.y, predictor.dates or fit.labels.dates
    )
    return x[known], y[known], offset, labels


def _average_offset(fit: Fit, x: np.ndarray, y: np.ndarray) -> float:
    """The one offset at which the curve has the mean of these rows, or 0 if there is none."""
    eta = fit.spline(x)
    if fit.likelihood.is_quadratic:
        return float(np.mean(y - eta)) if len(y) else 0.0

    def excess(offset: float) -> float:
        return float(np.sum(fit.likelihood.link.inverse(eta + offset) - y))

    if not excess(-_WIDEST_OFFSET) < 0 < excess(_WIDEST_OFFSET):
        return 0.0
    return scipy.optimize.bisect(excess, -_WIDEST_OFFSET, _WIDEST_OFFSET)


def _scale_of(ax: Axes, extent: np.ndarray, dates: bool) -> Scale:
    """Set the x axis up for dates, unless it has units already, and map days to those.

    pandas counts the months, or other periods, of what it has drawn. The ends of the extent go where it would
    put them, and the rest evenly between, or a curve would be drawn as steps.
    """
    if not dates:
        return np.asarray
    if not ax.xaxis.have_units():
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ends = np.round(extent * 86_400e6).astype("datetime64[us]")
    low, high = np.asarray(ax.xaxis.convert_units(ends), float)
    return lambda days: low + (days - extent[0]) * (high - low) / np.ptp(extent)


def plot_many(fits: Fits, indices: np.ndarray, ax: Axes | None) -> Axes:
    ax = _axes(ax)
    indices = indices[np.isfinite(fits.edf[indices])]
    extents = fits.extents
    domain = np.array([extents[:, 0].min(), extents[:, 1].max()])
    scale = _scale_of(ax, domain, fits.names.dates)
    if len(indices) > _MOST_NAMED_CURVES:
        _draw_bundle(ax, fits, indices, domain, scale)
    elif len(indices):
        lines = []
        for index in indices:
            fit = fits[fits.levels[index]]
            draw_curve(ax, fit, fine_grid(fit.basis, extents[index]), scale)
            lines.append(ax.lines[-1])
        legend = ax.legend(lines, [str(fits.levels[index]) for index in indices])
        for text in legend.get_texts():
            text.set_parse_math(False)
    _label(ax, fits.names.x, fits.names.y)
    return ax


def _draw_bundle(ax: Axes, fits: Fits, indices: np.ndarray, domain: np.ndarray, scale: Scale) -> None:
    """Thin lines of one colour, each over its own curve's x."""
    if len(indices) > _MOST_CURVES:
        ax.set_title(f"{_MOST_CURVES:,} of {len(indices):,} curves")
        indices = np.random.default_rng(0).choice(indices, _MOST_CURVES, replace=False)
    grid = fine_grid(fits.basis, domain)
    with suppress_warnings():
        means = fits.at_indices(indices)(grid).T
    points = np.stack(np.broadcast_arrays(scale(grid), means), axis=-1)
    low, high = fits.extents[indices].T
    is_inside = (grid >= low[:, None]) & (grid <= high[:, None])
    lines = [line[inside] for line, inside in zip(points, is_inside, strict=True)]
    opacity = float(np.clip(4 / np.sqrt(len(indices)), 0.05, 0.8))
    ax.add_collection(LineCollection(lines, color="C0", linewidth=1, alpha=opacity))
    ax.autoscale_view()


def plot_selection(selection: Selection, ax: Axes | None) -> Axes:
    ax = _axes(ax)
    edf = selection.edf
    scores = selection.scores
    shown = np.array([index for index in np.argsort(edf) if np.isfinite(scores[index])])
    ax.errorbar(
        edf[shown],
        scores[shown],
        selection.se[shown] if selection.has_errors else None,
        marker="o",
        markersize=4,
        capsize=2,
        linewidth=1,
    )
    best = selection.best_index
    ax.plot(edf[best], scores[best], "o", color="C3", markersize=9, fillstyle="none", label="best")
    if selection.has_errors:
        simple = selection.one_se_index
        ax.axhline(scores[best] + selection.se[best], color="0.5", linestyle=":", linewidth=1)
        ax.plot(
            edf[simple],
            scores[simple],
            "s",
            color="C2",
            markersize=11,
            fillstyle="none",
            label="within one standard error",
        )
    if 0 < 30 * scores[best] < scores[shown].max():
        ax.set_yscale("log")
    ax.legend()
    _label(ax, "effective degrees of freedom", selection.criterion)
    return ax


def plot_additive(fit: AdditiveFit) -> Figure:
    columns = min(len(fit.effects), 3)
    rows = -(-len(fit.effects) // columns)
    figure = plt.figure(figsize=(4 * columns, 3.2 * rows), layout="constrained")
    for place, effect in enumerate(fit.effects, 1):
        plot_effect(effect, figure.add_subplot(rows, columns, place))
    return figure


def plot_effect(effect: Effect, ax: Axes | None) -> Axes:
    ax = _axes(ax)
    block = effect.block
    title = f"{effect.name}, edf {effect.edf:.3g}"
    if not block.bases:
        levels = np.array(block.levels, object)
        values = effect(levels)
        places = np.arange(len(levels))
        reach = (
            None
            if np.isnan(effect.sigma)
            else np.nan_to_num(effect.interval(levels)[1] - values, posinf=np.nan)
        )
        ax.errorbar(places, values, reach, marker="o", linestyle="", capsize=3)
        shown = places[:: -(-len(places) // 20)]
        ax.set_xticks(
            shown, [str(level) for level in levels[shown]], rotation=30, ha="right", parse_math=False
        )
        ax.set_xlim(-0.5, len(levels) - 0.5)
        _label(ax, str(block.by), title)
    elif len(block.bases) == 1:
        scale = _scale_of(ax, effect.domain[0], effect.dates[0])
        draw_curve(ax, effect, fine_grid(block.bases[0], effect.domain[0]), scale)
        _mark_knots(ax, scale(np.asarray(block.bases[0].knots)))
        _label(ax, str(block.inputs[0]), title)
    else:
        x, y = np.meshgrid(*np.linspace(effect.domain[:, 0], effect.domain[:, 1], 80).T)
        scale = _scale_of(ax, effect.domain[0], effect.dates[0])
        contours = ax.contourf(scale(x), y, effect(x.ravel(), y.ravel()).reshape(x.shape), 12)
        ax.figure.colorbar(contours).set_label(title, parse_math=False)
        _label(ax, str(block.inputs[0]), str(block.inputs[1]))
        if effect.dates[1]:
            ax.yaxis_date()
    return ax


def plot_layers(layers: Sequence[KANLayer]) -> Figure:
    columns = min(max(layer.in_size for layer in layers), _MOST_PANELS)
    figure, panels = plt.subplots(
        len(layers),
        columns,
        figsize=(0.5 + 2.4 * columns, 2.2 * len(layers)),
        layout="constrained",
        squeeze=False,
    )
    for depth, (layer, row) in enumerate(zip(layers, panels, strict=True)):
        x = np.linspace(layer.boundary[:, 0], layer.boundary[:, 1], 200)
        curves = np.asarray(jax.vmap(layer.edges)(jnp.asarray(x)), float)
        # Wide layers show the inputs that matter most.
        shown = np.sort(np.argsort(-curves.std(0).sum(0))[:columns])
        for ax, source in zip(row, shown, strict=False):
            ax.plot(x[:, source], curves[:, :, source], linewidth=1.2)
            _mark_knots(ax, np.asarray(layer.knots[source]))
            _label(ax, f"input {source}", f"layer {depth}" if ax is row[0] else "")
        for ax in row[len(shown) :]:
            ax.remove()
    return figure


def draw_curve(ax: Axes, curve: Fit | Effect, x: np.ndarray, scale: Scale, **options: Any) -> None:
    with suppress_warnings():
        (line,) = ax.plot(scale(x), curve(x, **options), linewidth=2, label="fit")
        try:
            lower, upper = curve.interval(x, **options)
        except UndefinedStatistic:
            return
    ax.fill_between(
        scale(x),
        lower,
        upper,
        where=np.isfinite(lower) & np.isfinite(upper),
        color=line.get_color(),
        alpha=0.25,
        linewidth=0,
        label="95% band",
    )


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _draw_rows(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    if len(x) <= _MOST_POINTS:
        ax.plot(
            x, y, ".", color="0.35", markersize=4, alpha=float(np.clip(30 / np.sqrt(len(x) + 1), 0.15, 0.8))
        )
        return
    edges = [np.histogram_bin_edges(values, bins) for values, bins in ((y, 160), (x, 240))]
    row, column = (
        np.minimum((v - e[0]) / (e[1] - e[0]), len(e) - 2).astype(int)
        for v, e in zip((y, x), edges, strict=True)
    )
    counts = np.bincount(row * 240 + column, minlength=160 * 240).reshape(160, 240)
    greys = LinearSegmentedColormap.from_list("rows", ["0.85", "0.45"])
    ax.pcolormesh(
        edges[1], edges[0], np.ma.masked_equal(counts, 0), cmap=greys, norm=LogNorm(), rasterized=True
    )


def _mark_knots(ax: Axes, knots: np.ndarray) -> None:
    if 0 < len(knots) <= _MOST_KNOT_MARKS:
        ax.plot(
            knots,
            0 * knots,
            marker=2,
            linestyle="",
            markersize=8,
            color="C3",
            transform=ax.get_xaxis_transform(),
            label="knots",
        )


def _label(ax: Axes, x: str, y: str) -> None:
    # Names are the user's text, so a dollar sign must not start mathematics.
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)

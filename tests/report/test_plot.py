"""`eigenspace.plot`."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from command import WINE
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from test_report import AWKWARD, factors

from eigenspace import PCA, KernelPCA, plot, read


def axes(size=(6.4, 4.8)):
    return Figure(size, layout="constrained").subplots()


def drawn(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi="figure")
    return ax


def shown(ax):
    return [text for text in ax.texts if text.get_visible() and text.get_text()]


@pytest.fixture(scope="module")
def wine():
    pca = PCA(scale=True).fit(read(WINE))
    return pca, pca.report(read(WINE))


def test_figures_of_the_model_need_no_rows(wine):
    pca, ax = wine[0], axes()
    assert plot.scree(pca, ax=ax) is ax
    heights = [bar.get_height() for bar in ax.patches]
    np.testing.assert_allclose(heights, 100 * pca.explained_variance_ratio_)
    shares = plot.cumulative(pca, ax=axes()).lines[0].get_ydata()
    np.testing.assert_allclose(shares, np.cumsum(heights))
    ax = plot.loadings(pca, components=2, ax=axes())
    names = [label.get_text() for label in ax.get_yticklabels()]
    bars = dict(zip(names, (bar.get_width() for bar in ax.patches), strict=True))
    np.testing.assert_allclose([bars[name] for name in pca.feature_names_in_], pca.loadings_[:, 1])
    tips = {text.get_text(): text.xy for text in plot.correlation_circle(pca, ax=axes()).texts}
    np.testing.assert_allclose(tips["hue"], pca.loadings_[10, :2])
    with pytest.raises(ValueError, match="Pass the data"):
        plot.scores(pca, ax=axes())


def test_scores_by_label():
    X, labels = factors(), np.arange(200) % 2
    pca = PCA(3).fit(X)
    ax = plot.scores(pca, X, labels=labels, components=(3, 1), ax=axes())
    even, mean = (collection.get_offsets() for collection in ax.collections[:2])
    np.testing.assert_allclose(even, pca.transform(X)[::2, [2, 0]])
    np.testing.assert_allclose(mean[0], even.mean(axis=0))
    assert ax.get_xlabel().startswith("PC3 (")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1"]


def test_the_outlier_map_is_of_t2_and_spe():
    X = factors()
    pca = PCA(2).fit(X)
    points = plot.outlier_map(pca, X, ax=axes()).collections[0].get_offsets()
    np.testing.assert_allclose(points**2, np.c_[pca.t2(X), pca.spe(X)])


@pytest.mark.parametrize("function", [plot.biplot, plot.correlation_circle, plot.outlier_map])
def test_labels_do_not_overlap_at_any_size(wine, function):
    ax = function(wine[1], ax=axes())
    for size in ((7, 6), (4.5, 3.5)):
        ax.figure.set_size_inches(size)
        boxes = [Text.get_window_extent(text) for text in shown(drawn(ax))]
        assert len(boxes) >= (12 if size[0] == 7 else 8)
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("name", ["scores", "biplot", "loadings", "geometry"])
def test_names_stay_text(name):
    names = [r"$\nonsense{$", "_hidden", "θερμότητα\x00"]
    frame = pd.DataFrame(factors(30, 3)[:, : 2 + (name != "geometry")], names * 10)
    frame.columns = names[: frame.shape[1]]
    ax = getattr(plot, name)(PCA().fit(frame), frame, labels={names[0]: names * 10}, ax=axes())
    texts = {text.get_text() for text in drawn(ax).findobj(Text)}
    assert {*names[:2], "θερμότητα\ufffd"} <= texts


def test_pictures():
    X = factors(d=64, rank=3)
    pca = PCA(5).fit(X)
    assert len(drawn(plot.eigen_images(pca, image_shape=(8, 8), ax=axes())).images) == 6
    images = plot.reconstructions(pca, X, image_shape=(8, 8), ax=axes()).images
    *stages, original = (image.get_array().astype(float) for image in images[: len(images) // 4])
    errors = [np.abs(stage - original).mean() for stage in stages]
    assert errors[-1] < errors[0] / 2
    with pytest.raises(ValueError, match="image_shape"):
        plot.eigen_images(pca, ax=axes())


@pytest.mark.parametrize("name", ["one column", "two rows", "tiny", "wide", "kernel"])
def test_awkward_data(name):
    estimator, X = AWKWARD[name]
    report = estimator.fit(X).report(X)
    for function in (plot.scree, plot.scores):
        assert drawn(function(report, ax=axes())).has_data()


def test_without_axes_it_makes_a_figure(wine):
    pyplot.switch_backend("agg")
    figure = plot.scree(wine[0]).figure
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)


def test_bad_arguments(wine):
    report, X = wine[1], factors()
    for call, complaint in [
        (lambda: plot.scores(report, components=(0, 1)), "numbers from 1 to 5"),
        (lambda: plot.scores(report, color_by="colour"), "cultivar"),
        (lambda: plot.loadings(report, components=(1, 2)), "one number"),
        (lambda: plot.geometry(report), "2 or 3 columns"),
        (lambda: plot.biplot(PCA(1).fit(X), X), "two components"),
        (lambda: plot.outlier_map(KernelPCA(2).fit(X), X), "linear model"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()
    assert not pyplot.get_fignums()


def test_pairs_have_a_panel_for_each_plane(wine):
    scores = wine[0].transform(read(WINE))[:59]  # of the first cultivar
    panels = drawn(plot.pairs(wine[1], ax=axes())).child_axes
    for panel, plane in zip(panels, [[0, 1], [0, 2], [1, 2]], strict=True):
        np.testing.assert_allclose(panel.collections[0].get_offsets(), scores[:, plane])

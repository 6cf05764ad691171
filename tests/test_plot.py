import io

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils import estimator_html_repr

from skmeta import TaskWise, adapt, plot
from tests.helpers import quick


def bar_ends(ax):
    return [
        max(bar.get_x() + bar.get_width() for bar in row)
        for row in zip(*ax.containers, strict=True)
    ]


def test_history(meta):
    ax = pyplot.subplots()[1]
    display = plot.HistoryDisplay.from_estimator(meta, ax=ax)
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert list(ax.lines[0].get_ydata()) == meta.history_[:, "risk"]


def test_the_terms_of_a_certificate_add_up(meta):
    ax = plot.CertificateDisplay.from_estimator(meta).ax_
    assert bar_ends(ax) == pytest.approx([meta.certified_bound_, meta.holdout_certificate_.value])


def test_a_pipeline_with_nothing_measured_and_its_adapted_model(tasks, fresh):
    pipe = make_pipeline(TaskWise(Normalizer()), quick()).fit(tasks)
    assert plot.CertificateDisplay.from_estimator(pipe).ax_.texts[0].get_text() == "vacuous"
    model = adapt(pipe, fresh[0])
    ax = plot.CertificateDisplay.from_estimator(model).ax_
    assert bar_ends(ax) == pytest.approx([model[-1].certified_bound_])
    with pytest.raises(ValueError, match="fresh tasks"):
        plot.BoundComparisonDisplay.from_estimator(pipe)


def test_each_compared_bound_is_what_certify_gives(meta, fresh):
    display = plot.BoundComparisonDisplay.from_estimator(meta, fresh, bounds=["classic", "kl"])
    expected = [meta.certify(fresh, bound=name) for name in ("kl", "classic")]
    assert list(display.certificates.values()) == expected


def test_the_support_curve(meta, fresh):
    ax = plot.SupportCurveDisplay.from_estimator(meta, fresh, [20, 2]).ax_
    expected = [meta.certify(fresh, method="holdout", n_support=n).value for n in (2, 20)]
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), np.transpose([[2, 20], expected]))


def test_the_spread_of_a_layer(meta):
    spreads = plot.PriorSpreadDisplay.from_prior(meta.prior_).spreads
    variances = (meta.prior_.std**2 + (meta.prior_.factors**2).sum(0))[:40]
    assert spreads["1.weight"] == pytest.approx(np.sqrt(5 * variances.mean()), rel=1e-5)


def test_names_stay_text(meta):
    name = r"$\cost of$ <b>"
    display = plot.CertificateDisplay({name: meta.certificate_}).plot()
    display.figure_.savefig(io.BytesIO())  # as mathematics, this would not parse
    assert display.ax_.get_yticklabels()[0].get_text() == name


def test_estimators_display_in_a_notebook(meta, fresh):
    assert "PACBayesMetaClassifier" in estimator_html_repr(meta)
    assert "MetaPrior" in estimator_html_repr(meta.adapt(fresh[0]))

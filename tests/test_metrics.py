import numpy as np
import pytest
from sklearn.metrics import fbeta_score, make_scorer

from skmeta._prior import prior
from skmeta.datasets import make_linear_tasks
from skmeta.metrics import make_bound_scorer, make_task_scorer
from tests.helpers import frames, long_table, quick


def test_the_default_scorer_is_the_estimators_score(meta, fresh):
    assert make_task_scorer()(meta, fresh) == pytest.approx(meta.score(fresh))


@pytest.mark.parametrize(
    "scoring",
    ["f1", "roc_auc", "average_precision", "balanced_accuracy", make_scorer(fbeta_score, beta=2)],
)
def test_any_metric(meta, fresh, scoring):
    assert 0.7 < make_task_scorer(scoring, n_support=10, n_repeats=2)(meta, fresh) < 1


@pytest.mark.filterwarnings("ignore:.*where they are clipped")
def test_support_and_query_rows_are_disjoint_and_keep_their_frequencies(meta, monkeypatch):
    X, y = np.arange(1000.0).reshape(200, 5), np.arange(200) < 10  # 95:5, and sorted
    supports, queries, adapt = [], [], prior.adapt_tasks

    def spy(learner, tasks, *args, **kwargs):
        supports.extend(tasks.rows.select([i]) for i in range(tasks.rows.n_tasks))
        return adapt(learner, tasks, *args, **kwargs)

    def record(model, X_query, y_query):
        queries.append((X_query, y_query))
        return 0.0

    monkeypatch.setattr(prior, "adapt_tasks", spy)
    make_task_scorer(record, n_support=50, n_repeats=40)(meta, [(X, y)])
    assert len(queries) == 40
    for support, (X_query, _) in zip(supports, queries, strict=True):
        assert len(support.X) == 50
        assert sorted([*support.X[:, 0], *X_query[:, 0]]) == X[:, 0].tolist()
    positives = [y_query.mean() for _, y_query in queries]
    assert np.mean(positives) == pytest.approx(0.05, abs=0.005)
    assert np.std(positives) > 0  # not stratified


def test_a_scorer_gets_whole_models(meta, fresh):
    certificates = []

    def minus_certificate(model, X, y):
        assert model.predict_randomized(X).shape == y.shape
        certificates.append(model.certificate_)
        return -model.certified_bound_

    score = make_task_scorer(minus_certificate)(meta, fresh)
    assert [c.reason for c in certificates] == [None] * len(fresh)
    assert score == pytest.approx(-np.mean([c.value for c in certificates]))


def test_short_tasks_are_skipped_by_name():
    tasks = [make_linear_tasks(1, size, random_state=size)[0] for size in (1, 3, 50)]
    meta = quick().fit(tasks)
    scorer = make_task_scorer(n_support=5)
    with pytest.warns(UserWarning, match=r"Skipped 2 of 3 tasks \(0, 1\)"):
        assert scorer(meta, tasks) == scorer(meta, tasks[2:])


def test_a_task_of_one_class_spoils_neither_auc_nor_log_loss(meta, fresh):
    fresh[4] = fresh[4][0], np.ones(30, dtype=int)
    with pytest.warns(UserWarning, match=r"Skipped 1 of 12 tasks \(4\)"):
        assert make_task_scorer("roc_auc")(meta, fresh) > 0.8
    for name, of_a_coin in (("neg_log_loss", -np.log(2)), ("neg_brier_score", -0.25)):
        assert make_task_scorer(name)(meta, fresh) > of_a_coin


@pytest.mark.parametrize(
    "scoring", ["neg_log_loss", "top_k_accuracy", "roc_auc_ovr", "roc_auc_ovo"]
)
def test_three_text_classes_of_which_a_task_lacks_one(scoring, recwarn):
    names = np.array(["a", "b", "c"])
    tasks = frames(
        [(X, names[X[:, :3].argmax(1)]) for X, _ in make_linear_tasks(6, random_state=0)]
    )
    meta = quick().fit(tasks[:3])
    recwarn.clear()
    keep = tasks[3][1] != "c"
    tasks[3] = tasks[3][0][keep], tasks[3][1][keep]
    assert np.isfinite(make_task_scorer(scoring)(meta, tasks[3:]))
    assert all("Skipped 1 of 3" in str(warning.message) for warning in recwarn)


def test_a_table_without_groups_warns(meta, fresh):
    with pytest.warns(UserWarning, match="enable_metadata_routing"):
        make_task_scorer()(meta, *long_table(fresh)[:2])


@pytest.mark.parametrize("options", [{"bound": "pacoh"}, {"method": "holdout", "n_support": 5}])
def test_the_bound_scorer_is_minus_the_certificate(meta, fresh, options):
    assert make_bound_scorer(**options)(meta, fresh) == -meta.certify(fresh, **options).value


def test_bad_options_fail_when_the_scorer_is_made():
    for make, message in [
        (lambda: make_task_scorer("acuracy"), "acuracy"),
        (lambda: make_task_scorer(n_support=1.0), "n_support"),
        (lambda: make_bound_scorer(method="test"), "method"),
        (lambda: make_bound_scorer(bound="tight"), "bound must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()

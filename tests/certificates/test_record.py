"""What a certificate prints, and that it cannot be changed."""

import dataclasses

import pytest

from skmeta.bounds import ClassicBound
from skmeta.datasets import make_linear_tasks
from tests.helpers import words


def test_it_is_frozen(meta):
    with pytest.raises(dataclasses.FrozenInstanceError):
        meta.certificate_.value = 0.0


def test_it_says_what_is_promised_and_never_rounds_down(meta):
    text = words(dataclasses.replace(meta.holdout_certificate_, value=0.12301))
    assert text.startswith(
        "With 95% confidence, the error on new tasks is at most 12.4%, on average over tasks, when "
        "you call predict after adapting on 15 rows of the task."
    )
    assert "6 tasks" in text
    assert "independent" in text


def test_too_few_tasks_are_blamed(meta, fresh):
    text = words(meta.certify(fresh[:3], bound=ClassicBound()))
    assert text.startswith("Vacuous")
    assert "for having few tasks. More tasks would help" in text
    assert "KLBound()" in text


def test_too_few_rows_are_blamed(meta):
    c = meta.certify(make_linear_tasks(100, 4, random_state=0), bound="mlap")
    assert c.is_vacuous
    assert "for having few rows. More rows would help" in words(c)


def test_a_bound_that_is_undefined_for_single_rows_says_so(meta):
    assert "at least 2 rows" in words(
        meta.certify(make_linear_tasks(5, 1, random_state=0), bound="mlap")
    )


def test_html_keeps_text_as_text(meta):
    page = dataclasses.replace(meta.certificate_, formula="<script>")._repr_html_()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page

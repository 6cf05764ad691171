"""The checks and timings of `benchmarks.gpu`. Each returns a line for the report, or raises.

Run as a program, this file loads saved models on a machine that shows no card.
"""

import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import gpu_cases
from benchmarks.gpu_cases import CASES, N_FEATURES, Job, Trial, answers, draw_table, draw_tasks
from benchmarks.gpu_devices import Activity, device_named
from benchmarks.gpu_models import IMAGE_SIZE, write_image_model
from benchmarks.speed import step_seconds
from benchmarks.timing import seconds
from skmeta import (
    GroupedClassifier,
    PACBayesMetaClassifier,
    PretrainedEncoder,
    VacuousCertificateWarning,
)
from skmeta.nn import MLP, ConvNet

# A card draws other noise than the CPU and rounds otherwise, so two fits agree only as two seeds
# do. These limits are reasoned, and not measured on a card.
SCORE_TOLERANCE = 0.05  # in accuracy, or in R squared
CERTIFICATE_TOLERANCE = {"rtol": 0.2, "atol": 0.02}
# One fitted model on two devices differs only by rounding, which adapting all layers magnifies.
ANSWER_TOLERANCE = 0.02  # as a share of the largest answer
EMBEDDING_TOLERANCE = 1e-3
ROUNDING_TOLERANCE = 1e-4  # in place of these, where the arithmetic is the CPU's own

_FEWEST_OPERATIONS = 100  # of a fit; merely moving a network and its rows there takes fewer
_CAPTURE_FAILED = "Running without a CUDA graph"
_PACKAGES = ("torch", "scikit-learn", "skorch", "numpy", "scipy", "pandas", "transformers")
_SECONDS_TO_LOAD = 90


class CheckFailedError(AssertionError):
    pass


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise CheckFailedError(complaint)


def gap(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, as a share of the largest expected value. NaN fails any limit."""
    require(found.shape == expected.shape, f"The shape is {found.shape}, not {expected.shape}.")
    return float(np.abs(found - expected).max() / np.abs(expected).max())


@dataclass(frozen=True)
class Result:
    """How a fitted estimator does on new data."""

    score: float
    certificate: float
    answers: np.ndarray

    @classmethod
    def of(cls, trial: Trial) -> "Result":
        fitted = trial.estimator
        if trial.is_meta_learner:
            score = fitted.score(trial.new)
            certificate = fitted.certify(trial.new, method="holdout")
        else:
            score = fitted.score(*trial.new)
            certificate = fitted.certify(*trial.new)
        return cls(score, certificate.value, answers(fitted, trial.new))


class ReadsBack(nn.Linear):
    """It asks the host about a value on the device, which no CUDA graph can capture."""

    def forward(self, X: Tensor) -> Tensor:
        return super().forward(X if X.isfinite().all() else -X)


class WithoutCudnn(gpu_cases.Convolutional):
    def forward(self, X: Tensor) -> Tensor:
        with torch.backends.cudnn.flags(enabled=False):
            return super().forward(X)


class Checks:
    """The checks for one device. Files in `scratch` outlive a worker that crashes."""

    def __init__(self, device: str, small: bool, scratch: Path) -> None:
        self.device = device_named(device)
        self.job = Job(self.device.parameter, small, scratch)
        self._saved_models = scratch / "saved"
        self._saved_models.mkdir(exist_ok=True)
        self._results: dict[tuple[str, str, bool], Result] = {}

    def describe_machine(self) -> str:
        packages = ", ".join(f"{name} {_version(name)}" for name in _PACKAGES)
        return f"{self.device.describe()}; {torch.get_num_threads()} CPU threads; {packages}"

    def device_still_works(self) -> bool:
        return self.device.still_works()

    def by_name(self) -> dict[str, Callable[[], str]]:
        """In order. Whatever captures a graph comes late, as it is the likeliest to hang."""
        checks = {name: partial(self.compare_fits, name) for name in CASES}
        checks |= {
            "text embeddings": self.compare_text_embeddings,
            "image embeddings": self.compare_image_embeddings,
            "a module that sets cuDNN's flags": self.fit_with_cudnn_flags,
            "load with the card hidden": self.load_with_the_card_hidden,
            "time the MNIST networks": self.time_mnist_networks,
            "time a large table": self.time_large_table,
            "time adapt_many": self.time_adapt_many,
        }
        if self.device.is_accelerator:  # on the CPU, `cuda_graph` does nothing
            checks |= self._graph_checks()
        return {name: partial(_quietly, check) for name, check in checks.items()}

    def _graph_checks(self) -> dict[str, Callable[[], str]]:
        checks = {
            f"{name}, as a graph": partial(self.compare_fits, name, cuda_graph=True)
            for name, case in CASES.items()
            if case.has_graph
        }
        time_graphs = partial(self.time_mnist_networks, cuda_graph=True)
        return checks | {
            "time the MNIST networks, as a graph": time_graphs,
            "recover from a failed capture": self.recover_from_failed_capture,
        }

    @contextmanager
    def _on_the_device(self, cuda_graph: bool = False) -> Iterator[Activity]:
        """Fails unless the work inside really ran there, and as a graph if that was asked."""
        with self.device.watched() as activity:
            yield activity
        if self.device.is_accelerator:
            require(
                activity.n_operations >= _FEWEST_OPERATIONS,
                f"Only {activity.n_operations} operations ran on the device.",
            )
            require(
                bool(activity.n_graph_replays) == cuda_graph,
                f"cuda_graph is {cuda_graph}, and there were {activity.n_graph_replays} replays.",
            )

    def _cpu_result(self, name: str) -> Result:
        key = name, "cpu", False
        if key not in self._results:
            trial = CASES[name].build(replace(self.job, device="cpu"))
            trial.estimator.fit(*trial.training)
            self._results[key] = Result.of(trial)
        return self._results[key]

    def compare_fits(self, name: str, cuda_graph: bool = False) -> str:
        """Fit on both devices, and compare on new data. The device's model is saved for later."""
        trial = CASES[name].build(replace(self.job, cuda_graph=cuda_graph))
        with self._on_the_device(cuda_graph):
            trial.estimator.fit(*trial.training)
        with self.device.watched():
            found = Result.of(trial)
        self._results[name, "device", cuda_graph] = found
        if not cuda_graph:
            saved = trial.estimator, trial.new, found.answers
            joblib.dump(saved, self._saved_models / f"{name}.joblib")

        expected = self._cpu_result(name)
        summary = (
            f"score {found.score:.3f} (CPU {expected.score:.3f}), "
            f"certificate {found.certificate:.3f} (CPU {expected.certificate:.3f})"
        )
        if not self.job.small:  # tiny fits learn too little to agree
            require(abs(found.score - expected.score) <= SCORE_TOLERANCE, summary)
            certificates = found.certificate, expected.certificate
            require(np.isclose(*certificates, **CERTIFICATE_TOLERANCE), summary)
        require(np.isfinite(found.answers).all(), "Some answers are not finite.")

        if cuda_graph and (plain := self._results.get((name, "device", False))):
            return f"{summary}; {self._compare_answers(found, plain, 'those without a graph')}"
        if trial.takes_the_cpus_steps:
            return f"{summary}; {self._compare_answers(found, expected, 'those of the CPU')}"
        return summary

    def _compare_answers(self, found: Result, twin: Result, twins_answers: str) -> str:
        """For two fits that took the same steps.

        Training magnifies a card's other rounding, so there the gap is only shown.
        """
        answer_gap = gap(found.answers, twin.answers)
        summary = f"answers within {answer_gap:.0e} of {twins_answers}"
        if self.device.rounds_as_the_cpu:
            require(answer_gap <= ROUNDING_TOLERANCE, summary)
        return summary

    def compare_text_embeddings(self) -> str:
        texts = [" ".join(gpu_cases.WORDS[start : 2 * start + 1]) for start in range(12)]
        return self._compare_embeddings(gpu_cases.text_model(self.job.scratch), texts)

    def compare_image_embeddings(self) -> str:
        images = np.random.default_rng(0).integers(256, size=(12, IMAGE_SIZE, IMAGE_SIZE, 3))
        folder = write_image_model(self.job.scratch / "image-model")
        return self._compare_embeddings(folder, images)

    def _compare_embeddings(self, folder: Path, rows: Any) -> str:
        expected = PretrainedEncoder(folder, device="cpu").fit_transform(rows)
        with self._on_the_device():
            encoder = PretrainedEncoder(folder, batch_size=1, device=self.job.device)
            found = encoder.fit_transform(rows)
        embedding_gap = gap(found, expected)
        summary = f"within {embedding_gap:.0e} of the CPU's"
        require(embedding_gap <= self._tolerance(EMBEDDING_TOLERANCE), summary)
        return summary

    def _tolerance(self, on_a_card: float) -> float:
        return ROUNDING_TOLERANCE if self.device.rounds_as_the_cpu else on_a_card

    def _tiny_trial(self, cuda_graph: bool = False, **params: Any) -> Trial:
        job = replace(self.job, small=True, cuda_graph=cuda_graph)
        return gpu_cases.on_tasks(job, target="binary", layers="all", **params)

    def fit_with_cudnn_flags(self) -> str:
        trial = self._tiny_trial(module=WithoutCudnn)
        allowed_tf32 = torch.backends.cudnn.allow_tf32
        with self._on_the_device():
            trial.estimator.fit(*trial.training)
        require(torch.backends.cudnn.allow_tf32 == allowed_tf32, "allow_tf32 was not put back.")
        return "trained, and left torch's switch as it was"

    def recover_from_failed_capture(self) -> str:
        """The fit goes on without a graph, and CUDA's generators and later captures still work."""
        module = {"module": ReadsBack, "module__in_features": N_FEATURES, "module__out_features": 2}
        plain = self._tiny_trial(**module)
        fallen_back = self._tiny_trial(cuda_graph=True, **module)
        with self._on_the_device(), warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("always", _CAPTURE_FAILED)
            for trial in (plain, fallen_back):
                trial.estimator.fit(*trial.training)
        require(any(_CAPTURE_FAILED in str(each.message) for each in caught), "Nothing warned.")
        prior_gap = gap(fallen_back.estimator.prior_.mean, plain.estimator.prior_.mean)
        summary = f"the prior is within {prior_gap:.0e} of a plain fit's"
        require(prior_gap <= self._tolerance(ANSWER_TOLERANCE), summary)
        require(self.device.still_works(), "The default generator has not recovered.")
        later = self._tiny_trial(cuda_graph=True)
        with self._on_the_device(cuda_graph=True):
            later.estimator.fit(*later.training)
        return f"{summary}, and a later capture works"

    def load_with_the_card_hidden(self) -> str:
        """Every model that was fitted on the device must answer alike in a process without it."""
        paths = sorted(self._saved_models.glob("*.joblib"))
        require(paths, "No model was fitted on the device, so there is none to load.")
        environment = os.environ | {
            "CUDA_VISIBLE_DEVICES": "",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        loader = subprocess.run(
            [sys.executable, "-m", "benchmarks.gpu_checks", *paths],
            env=environment,
            capture_output=True,
            text=True,
            timeout=_SECONDS_TO_LOAD,
        )
        require(loader.returncode == 0, f"Loading failed.\n{loader.stderr}")
        gaps = {path.stem: float(path.with_suffix(".gap").read_text()) for path in paths}
        limit = self._tolerance(ANSWER_TOLERANCE)
        too_far = [f"{name} by {each:.0e}" for name, each in gaps.items() if not each <= limit]
        require(not too_far, f"On the CPU the answers differ: {'; '.join(too_far)}")
        return f"{len(gaps)} models answer within {max(gaps.values()):.0e} of what they did"

    def time_mnist_networks(self, cuda_graph: bool = False) -> str:
        """The paper's two networks, on 5 tasks of generated images, with 128 of each in a step."""
        rng, n_rows = np.random.default_rng(0), self.job.size(full=256, small=10)
        tasks = [
            (rng.uniform(-1, 1, (n_rows, 1, 28, 28)), np.arange(n_rows) % 10)
            for _ in range(self.job.size(full=5, small=2))
        ]
        width, n_steps = self.job.size(full=400, small=4), self.job.size(full=60, small=5)
        networks = {"ConvNet": ConvNet(), f"3 layers of {width}": MLP(784, 10, (width,) * 3)}
        lines = []
        for name, module in networks.items():
            time_on = partial(step_seconds, tasks, module, n_steps=n_steps)
            with self._on_the_device(cuda_graph):
                line = f"{name}: {1e3 * time_on(self.job.device, graph=cuda_graph):.1f} ms a step"
            lines.append(line if cuda_graph else f"{line} (CPU {1e3 * time_on('cpu'):.1f} ms)")
        return "; ".join(lines)

    def time_large_table(self) -> str:
        """With `device="auto"`, which must take the card for so many rows."""
        n_tasks, n_rows = self.job.size(full=4000, small=8), self.job.size(full=50, small=10)
        X, y = draw_table("binary", n_tasks, n_rows)

        def model_on(device: str) -> GroupedClassifier:
            meta = PACBayesMetaClassifier(device=device)
            if self.job.small:
                meta.set_params(**self.job.meta_params("last") | {"device": device})
            return GroupedClassifier(meta, groups="id", order_by="time", random_state=0)

        on_cpu = model_on("cpu")
        on_device = model_on("auto" if self.device.is_accelerator else "cpu")
        with self._on_the_device():
            fit = seconds(partial(on_device.fit, X, y))
        with self.device.watched():
            predict = seconds(partial(on_device.predict_proba, X))
        cpu_fit = seconds(partial(on_cpu.fit, X, y))
        cpu_predict = seconds(partial(on_cpu.predict_proba, X))
        return (
            f"{len(X):,} rows of {n_tasks:,} tasks: fit {fit:.1f} s (CPU {cpu_fit:.1f} s), "
            f"predict_proba {predict:.1f} s (CPU {cpu_predict:.1f} s)"
        )

    def time_adapt_many(self) -> str:
        new = draw_tasks("binary", self.job.size(full=1000, small=3), n_rows=20, seed=1)
        repeats, lines = self.job.size(full=2, small=1), []
        for layers in ("all", "last"):
            trial = gpu_cases.on_tasks(replace(self.job, device="cpu"), "binary", layers)
            meta = trial.estimator.fit(*trial.training)
            adapt = partial(meta.adapt_many, new)
            on_cpu = seconds(adapt, repeats)
            meta.set_params(device=self.job.device)
            with self._on_the_device():
                on_device = seconds(adapt, repeats, warm_up=self.job.size(full=1, small=0))
            lines.append(f'"{layers}" {on_device:.2f} s (CPU {on_cpu:.2f} s)')
        return f"{len(new):,} tasks of 20 rows: {', '.join(lines)}"


def _quietly(check: Callable[[], str]) -> str:
    """Short fits warn of their quality, which is beside the point. A failed capture is not."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", VacuousCertificateWarning)
        warnings.filterwarnings("ignore", "The model is hardly better")
        warnings.filterwarnings("ignore", "Too few tasks were held out")
        warnings.filterwarnings("error", _CAPTURE_FAILED)
        return check()


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "absent"


def _answer_without_a_card(paths: list[Path]) -> None:
    """Beside each saved model, write how far its answers now are from those that it gave."""
    require(not torch.cuda.is_available(), "The card is not hidden.")
    for path in paths:
        print(f"Loading {path.stem}", file=sys.stderr)
        fitted, new, expected = joblib.load(path)
        path.with_suffix(".gap").write_text(str(gap(answers(fitted, new), expected)))


if __name__ == "__main__":
    _answer_without_a_card([Path(argument) for argument in sys.argv[1:]])

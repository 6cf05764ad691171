"""`make gpu`: its checks on the CPU and on the simulated device, and its runner's endurance."""

import sys
import zipfile
from importlib.util import find_spec

import pytest

from benchmarks import gpu
from benchmarks.gpu_cases import CASES
from benchmarks.gpu_checks import CheckFailedError, Checks

UNRULY = "tests.runtime.unruly_checks"
NEEDS_THE_ENCODER = ("pretrained encoder", "embeddings")


@pytest.mark.parametrize("device", ["cpu", "simulated"])
@pytest.mark.usefixtures("quick_start")
def test_every_check_passes(device, tmp_path, monkeypatch):
    monkeypatch.setattr("skmeta._certificates.holdout._MOST_SPLITS", 2)  # which is quicker
    checks = Checks(device, small=True, scratch=tmp_path).by_name()
    if device == "cpu":  # it starts a process, which is slow, and the CPU has no card to hide
        del checks["load with the card hidden"]
        for name in list(CASES)[1:]:  # the simulated device's run fits each on the CPU too
            del checks[name]
    for name, check in checks.items():
        print(name)
        if find_spec("sentence_transformers") or not name.endswith(NEEDS_THE_ENCODER):
            assert check()


def test_a_fit_that_stays_on_the_cpu_fails(tmp_path, monkeypatch):
    checks = Checks("cpu", small=True, scratch=tmp_path)
    monkeypatch.setattr(checks.device, "is_accelerator", True)
    with pytest.raises(CheckFailedError, match="Only 0 operations ran on the device"):
        checks.by_name()["PACBayesClassifier"]()
    with pytest.raises(CheckFailedError, match="none to load"):
        checks.load_with_the_card_hidden()


def test_a_device_that_computes_otherwise_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("skmeta._learners.last_layer.predictors.to_float64", wrong_on_the_device)
    checks = Checks("simulated", small=True, scratch=tmp_path)
    with pytest.raises(CheckFailedError, match="of those of the CPU"):
        checks.by_name()["meta-classifier, last layer"]()


def wrong_on_the_device(values):
    return values.double() * (1 if values.is_cpu else 1.1)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the unruly checks, and gives the exit status, each row's cells, and the report."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        path = tmp_path / "new folder" / "report.md"
        status = gpu.main(["--report", str(path), *map(str, arguments)], checks_module=UNRULY)
        report = path.read_text()
        rows = [line[2:-2].split(" | ") for line in report.splitlines() if line.startswith("| ")]
        return status, {name: (state, result) for name, state, _, result in rows[1:]}, report

    return run


def test_the_run_goes_on_after_a_failure_a_broken_device_a_crash_and_a_hang(run):
    status, rows, report = run("--check-limit", 3)
    assert status == 1
    assert report.startswith("# skmeta on cuda: FAILED")
    assert rows["fails"] == ("failed", r"ValueError: a \| b")
    assert rows["breaks the device"][0] == "failed"
    assert rows["crashes"] == ("crashed", "The exit code was 3.")
    assert rows["hangs"][0] == "timed out"
    assert [state for name, (state, _) in rows.items() if "after" in name] == ["passed"] * 4
    assert rows["first"] == rows["after the failure"]  # a sound process is kept
    for detail in ("and a second line", "last words", "in hang"):
        assert detail in report


def test_checks_that_the_budget_leaves_out_are_reported(run):
    status, rows, _ = run("--only", "hang", "--budget", 2)
    assert status == 1
    assert rows["after the hang"] == ("not run", "The time budget was used up.")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--device", "absent"], "There is no such card."),
        (["--only", "misspelt"], "No check has 'misspelt' in its name."),
        (["--only", "first", "--wheels", "no such folder"], "has no wheels to install"),
    ],
)
def test_a_run_that_cannot_do_what_was_asked_fails_and_says_why(run, arguments, complaint):
    status, _, report = run(*arguments)
    assert status == 1
    assert complaint in report


def test_wheels_are_used_but_never_one_of_torch(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "carried-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried.py", "NAME = 'from the wheel'")
        info = "carried-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: carried\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    (tmp_path / "torch-9.0-py3-none-any.whl").write_text("pip would fail on this")
    status, rows, report = run("--wheels", tmp_path, "--only", "wheel")
    assert status == 0, report
    assert rows["install the wheels"] == ("passed", "carried 1.0")
    assert rows["imports from a wheel"] == ("passed", "from the wheel")
    assert find_spec("carried") is None  # nothing stays installed

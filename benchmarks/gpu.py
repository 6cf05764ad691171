"""Check skmeta on a GPU against the CPU, time both, and write one report. It needs no network.

python -m benchmarks.gpu [--wheels folder] [--report file]

The checks in `gpu_checks` run in a worker process. If the worker crashes, hangs, or is left with
a broken CUDA context, the next check gets a new one. This file imports only the standard library,
so that a missing package also ends up in the report. The exit status is 0 if everything passed.
"""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

PASSED, FAILED, CRASHED, TIMED_OUT, NOT_RUN = "passed", "failed", "crashed", "timed out", "not run"
SET_UP = "set up"
_SECONDS_TO_DUMP_STACK = 1  # for a worker that hangs, before it is killed
_SECONDS_TO_EXIT = 5
_MOST_LOG_CHARACTERS = 4000
# The machine's build of torch matches its driver, so no wheel may hide it or its CUDA libraries.
_MACHINES_OWN_WHEELS = ("torch", "triton", "nvidia_", "cuda_")


@dataclass(frozen=True)
class Options:
    """What a worker needs to build its checks. `module` has a class `Checks` that takes them."""

    module: str
    device: str
    small: bool
    scratch: Path


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str
    summary: str = ""
    details: str = ""  # a traceback, or the end of the worker's output
    seconds: float = 0.0


@dataclass(frozen=True)
class Reply:
    """What a worker sends after it has started, and after each check."""

    outcome: Outcome
    can_go_on: bool = True
    check_names: Sequence[str] = ()


def _failure(name: str, error: Exception) -> Outcome:
    first_line = str(error).strip().partition("\n")[0]
    return Outcome(name, FAILED, f"{type(error).__name__}: {first_line}", traceback.format_exc())


def _serve(connection: Connection, options: Options, log: Path) -> None:
    """The worker: build the checks, and then run each one that it is asked for."""
    with log.open("a") as file:  # by descriptor, to catch what CUDA's libraries print too
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    try:
        checks_class = importlib.import_module(options.module).Checks
        checks = checks_class(options.device, options.small, options.scratch)
        by_name = checks.by_name()
        started = Outcome(SET_UP, PASSED, checks.describe_machine())
    except Exception as error:
        connection.send(Reply(_failure(SET_UP, error), can_go_on=False))
        return
    connection.send(Reply(started, check_names=list(by_name)))

    while True:
        try:
            name, time_limit = connection.recv()
        except EOFError:  # there are no more checks for this worker
            return
        faulthandler.dump_traceback_later(time_limit)
        try:
            reply = Reply(Outcome(name, PASSED, by_name[name]()))
        except Exception as error:
            reply = Reply(_failure(name, error), can_go_on=checks.device_still_works())
        faulthandler.cancel_dump_traceback_later()
        connection.send(reply)


class Worker:
    """A process that runs checks. It is stopped as soon as it can no longer be trusted."""

    def __init__(self, options: Options) -> None:
        self._log = options.scratch / "worker.log"
        self._log.write_text("")
        context = multiprocessing.get_context("spawn")
        self._connection, workers_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(workers_end, options, self._log))
        self._process.start()
        workers_end.close()  # or the worker's death would not end the pipe
        self.is_usable = True

    def wait_for_start(self, time_limit: float) -> Reply:
        return self._receive(SET_UP, time_limit)

    def run(self, name: str, time_limit: float) -> Outcome:
        self._log.write_text("")
        return self._receive(name, time_limit, request=(name, time_limit)).outcome

    def stop(self) -> None:
        self.is_usable = False
        self._connection.close()
        self._process.join(_SECONDS_TO_EXIT)
        self._process.kill()
        self._process.join(_SECONDS_TO_EXIT)  # one that is stuck in the driver may never end

    def _receive(self, name: str, time_limit: float, request: Any = None) -> Reply:
        start = time.monotonic()
        try:
            if request is not None:
                self._connection.send(request)
            if self._connection.poll(time_limit + _SECONDS_TO_DUMP_STACK):
                reply = self._connection.recv()
            else:
                self._process.kill()
                reply = self._lost(name, TIMED_OUT, f"No answer in {time_limit:.0f} s.")
        except (EOFError, OSError):
            self._process.join(_SECONDS_TO_EXIT)
            reply = self._lost(name, CRASHED, f"The exit code was {self._process.exitcode}.")
        if not reply.can_go_on:
            self.stop()
        timed = replace(reply.outcome, seconds=time.monotonic() - start)
        return replace(reply, outcome=timed)

    def _lost(self, name: str, status: str, summary: str) -> Reply:
        output = self._log.read_text(errors="replace")
        if len(output) > 2 * _MOST_LOG_CHARACTERS:  # a stack dump begins with the innermost call
            output = f"{output[:_MOST_LOG_CHARACTERS]}\n...\n{output[-_MOST_LOG_CHARACTERS:]}"
        return Reply(Outcome(name, status, summary, output), can_go_on=False)


def install_wheels(folder: Path, target: Path, time_limit: float) -> Outcome:
    """Unpack the wheels into `target`, and put that first on the path of every worker."""
    name, start = "install the wheels", time.monotonic()
    wheels = [
        path
        for path in sorted(folder.glob("*.whl"))
        if not path.name.lower().startswith(_MACHINES_OWN_WHEELS)
    ]
    if not wheels:
        return Outcome(name, FAILED, f"{folder} has no wheels to install. Run `make wheels`.")
    command = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    command += ["--no-cache-dir", "--disable-pip-version-check", "--target", target, *wheels]
    try:
        pip = subprocess.run(command, capture_output=True, text=True, timeout=time_limit)
    except subprocess.TimeoutExpired:
        return Outcome(name, TIMED_OUT, seconds=time_limit)
    if pip.returncode:
        return Outcome(name, FAILED, "pip failed.", pip.stdout + pip.stderr)
    sys.path.insert(0, str(target))  # multiprocessing hands this path to its workers
    installed = ", ".join(" ".join(path.name.split("-")[:2]) for path in wheels)
    return Outcome(name, PASSED, installed, seconds=time.monotonic() - start)


def run_checks(
    options: Options, only: str, deadline: float, check_limit: float
) -> Iterator[Outcome]:
    """Yield the checks to come as not run, and then each one's outcome in turn."""

    def time_limit() -> float:
        return min(check_limit, deadline - time.monotonic())

    worker = Worker(options)
    try:
        started = worker.wait_for_start(time_limit())
        yield started.outcome
        names = [name for name in started.check_names if only in name]
        if started.check_names and not names:
            yield Outcome("choose the checks", FAILED, f"No check has {only!r} in its name.")
        for name in names:
            yield Outcome(name, NOT_RUN, "The run ended first.")

        for name in names:
            if not worker.is_usable and time_limit() > 0:
                worker = Worker(options)
                restarted = worker.wait_for_start(time_limit())
                if not restarted.can_go_on:
                    yield replace(restarted.outcome, name="set up again")
                    return
            if time_limit() <= 0:
                yield Outcome(name, NOT_RUN, "The time budget was used up.")
            else:
                yield worker.run(name, time_limit())
    finally:
        worker.stop()


def all_passed(outcomes: Sequence[Outcome]) -> bool:
    return all(outcome.status == PASSED for outcome in outcomes)


def as_markdown(outcomes: Sequence[Outcome], options: Options) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    verdict = "PASSED" if all_passed(outcomes) else "FAILED"
    lines = [
        f"# skmeta on {options.device}: {verdict}",
        "",
        ", ".join(f"{count} {status}" for status, count in counts.items()) + ".",
        f"Python {platform.python_version()} on {platform.platform()}.",
    ]
    if options.small:
        lines.append("The jobs were small, so the times mean nothing.")
    lines += ["", "| check | status | seconds | result |", "|---|---|---|---|"]
    for outcome in outcomes:
        summary = outcome.summary.replace("|", "\\|")
        lines.append(f"| {outcome.name} | {outcome.status} | {outcome.seconds:.1f} | {summary} |")
    for outcome in outcomes:
        if outcome.details:
            lines += ["", f"## {outcome.name}", "", "```", outcome.details.strip(), "```"]
    return "\n".join(lines) + "\n"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--device", default="cuda", help='"cuda", "cuda:1", "cpu" or "simulated"')
    add("--wheels", type=Path, help="a folder of wheels to use, without changing the environment")
    add("--report", type=Path, default=Path("build/gpu-report.md"), help="default: %(default)s")
    add("--budget", type=float, default=420, help="seconds for the whole run; default: %(default)s")
    add("--check-limit", type=float, default=100, help="seconds for a check; default: %(default)s")
    add("--only", default="", help="run only the checks with this text in their names")
    add("--small", action="store_true", help="tiny jobs, for the CPU or the simulated device")
    return parser


def main(argv: Sequence[str] | None = None, checks_module: str = "benchmarks.gpu_checks") -> int:
    args = _parser().parse_args(argv)
    deadline = time.monotonic() + args.budget
    args.report.parent.mkdir(parents=True, exist_ok=True)
    outcomes: dict[str, Outcome] = {}

    with tempfile.TemporaryDirectory(prefix="skmeta-gpu-") as scratch:
        options = Options(checks_module, args.device, args.small, Path(scratch))

        def record(outcome: Outcome) -> None:
            """The report is written each time, so that it is there even if the run is killed."""
            outcomes[outcome.name] = outcome
            args.report.write_text(as_markdown([*outcomes.values()], options), encoding="utf-8")
            if outcome.status != NOT_RUN:
                print(f"{outcome.status:>9}  {outcome.name}: {outcome.summary}", flush=True)

        record(Outcome(SET_UP, NOT_RUN, "The run ended first."))
        if args.wheels is not None:
            time_limit = min(args.check_limit, args.budget)
            record(install_wheels(args.wheels, options.scratch / "site", time_limit))
        for outcome in run_checks(options, args.only, deadline, args.check_limit):
            record(outcome)

    n_passed = sum(outcome.status == PASSED for outcome in outcomes.values())
    print(f"{n_passed} of {len(outcomes)} passed. The report is {args.report}.")
    return 0 if all_passed([*outcomes.values()]) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Shares a large job, such as a backtest, among worker processes, in the same way on every system.

A worker is a new Python that never imports the user's script. It builds its plugins from the config
while this process loads the bars, and then maps those into memory. The two exchange pickles over
the worker's standard input and output.
"""

import gc
import json
import logging
import mmap
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import IO, Any, Generic, NamedTuple, Self, TypeVar

from trader_core.api.errors import InputError
from trader_core.api.secrets import describe, known_secrets, mark_secret
from trader_core.common.problems import FatalError

log = logging.getLogger(__name__)

P = TypeVar("P")
T = TypeVar("T")

_BARS_WORTH_A_PROCESS = 1_200_000
_MOST_CORES = 1024
_ALIGNMENT = 64
_PROGRAM = (
    "import gc, json, sys; gc.disable(); sys.path[:] = json.loads(sys.argv[1]);"
    "from trader_core.engine.processes import serve; serve()"
)
_GREETING = b"Pickles follow.\n"
_READY, _RESULT, _DONE, _FAILED = range(4)


def is_large(bars: int) -> bool:
    """Tell whether a simulation of that many `bars` (days x symbols x books) is worth workers."""
    return bars >= _BARS_WORTH_A_PROCESS


def cores() -> int:
    """Return how many cores this process may use. A member of the user's own pool has one."""
    if wanted := os.environ.get("TRADER_CORES", "").strip():
        if not (wanted.isdecimal() and 0 < float(wanted) <= _MOST_CORES):
            raise InputError(f"TRADER_CORES must be a whole number from 1 to {_MOST_CORES}.")
        return int(wanted)
    pools = sys.modules.get("multiprocessing")
    if pools and pools.parent_process():
        return 1
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def processes_for(jobs: int, bars: int) -> int:
    """Return how many processes should share `jobs` books, with that many `bars` in all."""
    if not is_large(bars):
        return 1
    if jobs > 8 * cores():
        return cores()
    # A few books get a process each, even beyond the cores: an uneven share would leave one idle.
    return min(jobs, 2 * cores() - 1)


class Job(NamedTuple):
    """One worker's share of the work."""

    subject: str
    """The words for what it works on, in case its worker dies."""
    share: object


class Workers(Generic[T]):
    """Worker processes, which start at once, and end with the `with` block or with this process."""

    def __init__(
        self,
        prepare: Callable[[], P] | None,
        count: int,
        work: Callable[[P, Any, Any], Iterable[T]],
    ) -> None:
        """Start `count` workers, or none without `prepare`.

        Each calls `prepare` at once, and later `work(prepared, common, share)`. Both are pickled.
        """
        self._stack = ExitStack()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._messages: SimpleQueue[tuple[int, int, Any]] = SimpleQueue()
        self.folder = Path()
        """A temporary folder for what the processes hand each other."""
        if count > 0 and prepare and _runs_as_python():
            with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
                folder = TemporaryDirectory(prefix="trader-", ignore_cleanup_errors=True)
                self.folder = Path(self._stack.enter_context(folder))
                first = pickle.dumps((self.folder, known_secrets(), pickle.dumps((prepare, work))))
                for _ in range(count):
                    self._start(first)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def __len__(self) -> int:
        return len(self._processes)

    def share(self, common: object) -> None:
        """Begin to write what all jobs need, on a thread, so that this process can go on."""
        if self._processes:
            arrays: list[pickle.PickleBuffer] = []
            pickled = pickle.dumps(common, protocol=5, buffer_callback=arrays.append)
            parts = [*(array.raw() for array in arrays), memoryview(pickled)]
            writer = self._stack.enter_context(ThreadPoolExecutor(1))
            self._layout = writer.submit(_write_parts, parts, self.folder / "common")

    def run(self, jobs: Sequence[Job], here: Callable[[Any], Iterable[T]]) -> Iterator[T]:
        """Give each job to a worker, after `share`, and return all that their work yields.

        The workers begin now, and their results come as they arrive. `here(share)` does the job of
        one that could not prepare.
        """
        try:
            layout = self._layout.result()
        except OSError:  # The temporary folder has no room for it.
            (self.folder / "common").unlink(missing_ok=True)
            return chain.from_iterable(here(job.share) for job in jobs)
        for process, job in zip(self._processes, jobs, strict=False):
            log.info("A worker takes %s", job.subject)
            _send(process, pickle.dumps(pickle.dumps((layout, job.share))))
        return self._results(dict(enumerate(jobs)), here)

    def _results(self, jobs: dict[int, Job], here: Callable[[Any], Iterable[T]]) -> Iterator[T]:
        """Yield what the workers send until these jobs are done. Raise if one fails or dies."""
        begun = set()
        while jobs:
            number, kind, value = self._messages.get()
            if number not in jobs:
                continue
            if kind == _READY:
                begun.add(number)
            elif kind == _RESULT:
                yield value
            elif kind == _DONE:
                del jobs[number]
                self._processes[number].kill()
            elif number not in begun:
                log.info("A worker could not start, so this process takes its share: %s", value)
                yield from here(jobs.pop(number).share)
            else:
                raise value or FatalError(
                    f"The process that worked on {jobs[number].subject} died, perhaps for lack of "
                    "memory. Earlier results are unchanged."
                )

    def _start(self, first_message: bytes) -> None:
        """Start a worker, and a thread that collects its messages."""
        python = [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}"]
        process = subprocess.Popen(
            [*python, "-c", _PROGRAM, json.dumps([str(one) for one in sys.path])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            # A signal to the whole command leaves it time to clean up. Windows needs the flag.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        listener = Thread(
            target=self._listen, args=(len(self._processes), process.stdout), daemon=True
        )
        self._processes.append(process)
        self._stack.callback(_stop, process)
        listener.start()
        _send(process, first_message)

    def _listen(self, number: int, pipe: IO[bytes]) -> None:
        """Queue a worker's messages, and at their end a failure, in case that is early."""
        with suppress(Exception), pipe:
            # Skip what Python may have printed as it started.
            next(line for line in pipe if line.endswith(_GREETING))
            while True:
                kind, value = pickle.load(pipe)
                self._messages.put((number, kind, value))
        self._messages.put((number, _FAILED, None))


def _runs_as_python() -> bool:
    """Tell whether this program is Python itself, and no app that has it embedded or frozen."""
    return Path(sys.executable or "").name.lower().startswith(("python", "pypy"))


def _send(process: subprocess.Popen[bytes], message: bytes) -> None:
    """Write to a worker. If it has died, its listener says so."""
    assert process.stdin
    with suppress(OSError):
        process.stdin.write(message)
        process.stdin.flush()


def _stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.kill()
    process.wait()
    with suppress(OSError):
        process.stdin.close()


def _write_parts(parts: Sequence[memoryview], path: Path) -> list[slice]:
    """Write the parts to one file, each aligned as an array needs. Return where they lie."""
    layout = []
    with path.open("wb", buffering=2**20) as file:
        end = 0
        for part in parts:
            start = end + file.write(bytes(-end % _ALIGNMENT))
            end = start + file.write(part)
            layout.append(slice(start, end))
    return layout


def _read_common(path: Path, layout: Sequence[slice]) -> object:
    """Return what `Workers.share` was given. Its arrays stay in the file, which all workers map."""
    with path.open("rb") as file:
        memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    *arrays, pickled = (memory[part] for part in layout)
    return pickle.loads(pickled, buffers=arrays)


def serve() -> None:
    """Be a worker: prepare, do one job, and wait for the parent to end this process."""
    orders, results = (os.fdopen(os.dup(number), mode) for number, mode in enumerate(["rb", "wb"]))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a plugin prints must not get between the results.
    sys.stdout = sys.stderr  # Nor wait in a buffer, when this process is ended.
    results.write(_GREETING)

    def send(kind: int, value: object = None) -> None:
        results.write(pickle.dumps((kind, value)))
        results.flush()

    def listen(folder: Path) -> None:
        """Take the job. Once the parent is gone, delete the temporary folder and exit."""
        with suppress(Exception):
            jobs.put(pickle.load(orders))
            orders.read()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    jobs: SimpleQueue[bytes] = SimpleQueue()
    folder, secrets, recipe = pickle.load(orders)
    for value in secrets:
        mark_secret(value)
    listener = Thread(target=listen, args=(folder,))
    listener.start()
    with suppress(OSError):
        try:
            prepare, work = pickle.loads(recipe)
            prepared = prepare()
            layout, share = pickle.loads(jobs.get())
            common = _read_common(folder / "common", layout)
            gc.freeze()
            gc.enable()
            send(_READY)
            for result in work(prepared, common, share):
                send(_RESULT, result)
            send(_DONE)
        except BaseException as error:
            send(_FAILED, FatalError(describe(error)))
    listener.join()

"""Where work runs: in this process, in others on this machine, or on a Ray cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import cloudpickle
import torch
from threadpoolctl import threadpool_limits

from fuaudit import progress
from fuaudit.errors import InputError
from fuaudit.simulation.engine.budget import OutOfTime

Work = Callable[[Any], Any]
_work: ContextVar[Work] = ContextVar("work")
"""In a worker process, what it calls on each task."""


class Workers(ABC):
    """They call `work` on tasks, `count` at once. Nothing starts until it is needed."""

    def __init__(self, work: Work, count: int) -> None:
        self.work, self._count = work, count

    @property
    def count(self) -> int:
        return self._count

    @abstractmethod
    def submit(self, task: object) -> Future[Any]: ...

    @abstractmethod
    def close(self) -> None: ...

    def results(
        self, tasks: Sequence[object], sizes: Sequence[float], left: Callable[[], float]
    ) -> Iterator[tuple[int, Any]]:
        """Each task's number and result as it ends, for as long as some seconds are `left`."""
        numbers = {self.submit(task): number for number, task in enumerate(tasks)}
        try:
            for future in as_completed([*numbers], min(left(), threading.TIMEOUT_MAX)):
                number = numbers.pop(future)
                progress.advance(sizes[number])
                yield number, self.outcome(future)
        except TimeoutError:
            self.close()

    def outcome(self, future: Future[Any]) -> Any:
        return future.result()


class ThisProcess:
    """As `Workers`, with all of the threads on one task."""

    count = 1

    def __init__(self, work: Work) -> None:
        self.work = work

    def results(
        self, tasks: Sequence[object], sizes: Sequence[float], left: Callable[[], float]
    ) -> Iterator[tuple[int, Any]]:
        heard = progress.advancing()

        def advance(amount: float) -> None:
            if not left():
                raise OutOfTime
            heard(amount)

        with suppress(OutOfTime):
            for number, task in enumerate(tasks):
                advance(0)
                with progress.muted(advance):
                    result = self.work(task)
                yield number, result

    def close(self) -> None:
        pass


def can_fork() -> bool:
    """A fork needs no imports and no copy of the data. Autograd refuses one beside a GPU."""
    is_daemon = multiprocessing.current_process().daemon
    return sys.platform == "linux" and not torch.accelerator.is_available() and not is_daemon


class Processes(Workers):
    pool: ProcessPoolExecutor | None = None

    def submit(self, task: object) -> Future[Any]:
        if not self.pool:
            context = multiprocessing.get_context("fork" if can_fork() else "spawn")
            self.line = context.Pipe(duplex=False)
            work = self.work if can_fork() else cloudpickle.dumps(self.work)
            self.pool = ProcessPoolExecutor(self.count, context, _start, (work, *self.line))
        with warnings.catch_warnings():
            # The workers use none of this process's threads.
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            return self.pool.submit(_call, cloudpickle.dumps(task))

    def outcome(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except BrokenProcessPool as error:
            raise InputError(
                "A worker was killed, perhaps for want of memory. Run it again with one worker: "
                "the finished shadows are kept."
            ) from error

    def close(self) -> None:
        if self.pool:
            for end in self.line:
                end.close()
            self.pool.shutdown(cancel_futures=True)
            self.pool = None


def _start(work: Work | bytes, heard: Any, held: Any) -> None:
    """The worker ends once its parent lets go of the line, by choice or by being killed."""

    def follow() -> None:
        with suppress(EOFError, OSError):
            heard.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    held.close()
    threading.Thread(target=follow, daemon=True).start()
    _work.set(cloudpickle.loads(work) if isinstance(work, bytes) else work)


def _call(task: bytes) -> Any:
    return on_one_thread(_work.get(), task)


def on_one_thread(work: Work, task: bytes) -> Any:
    torch.set_num_threads(1)
    with threadpool_limits(1), progress.unheard():
        return work(cloudpickle.loads(task))

"""Running work on all cores, with results in order and memory bounded."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each worker may hold a few hundred megabytes, and the disk is the limit long before this.
MAX_WORKERS = 16


def worker_count() -> int:
    """The cores that this process may use, or `WHEELPATCH_JOBS`."""
    asked = os.environ.get("WHEELPATCH_JOBS", "").strip()
    if asked.isdecimal() and int(asked) > 0:
        return min(int(asked), MAX_WORKERS)
    affinity = getattr(os, "sched_getaffinity", None)
    return min(len(affinity(0)) if affinity else os.cpu_count() or 1, MAX_WORKERS)


class _Pool(Generic[Item, Result]):
    """Calls a function on up to `size` threads, or on the caller's if the system grants none.

    `ThreadPoolExecutor` raises when a thread cannot start, as happens under `ulimit -v`.
    """

    def __init__(self, function: Callable[[Item], Result], size: int) -> None:
        self._function, self._size = function, size
        self._threads: list[threading.Thread] = []
        self._waiting: SimpleQueue[tuple[Future[Result], Item] | None] = SimpleQueue()
        self._closed = False

    def submit(self, item: Item) -> Future[Result]:
        if len(self._threads) < self._size:
            thread = threading.Thread(target=self._serve, daemon=True)
            try:
                thread.start()
                self._threads.append(thread)
            except RuntimeError:
                self._size = len(self._threads)
        future: Future[Result] = Future()
        if self._threads:
            self._waiting.put((future, item))
        else:
            future.set_result(self._function(item))
        return future

    def _serve(self) -> None:
        while (task := self._waiting.get()) and not self._closed:
            try:
                task[0].set_result(self._function(task[1]))
            except BaseException as error:
                task[0].set_exception(error)
            del task  # An idle thread must not keep a large item or result alive.

    def close(self) -> None:
        """Drop the calls that have not begun, and wait for the others."""
        self._closed = True
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads:
            thread.join()


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int | None = None,
    abort: Callable[[], object] = lambda: None,
) -> Iterator[Result]:
    """`map` on threads. At most `ahead` items are under way or waiting to be taken.

    After an error or Ctrl-C, `abort` is called to hurry the calls that are under way.
    """
    workers = worker_count()
    pending: deque[Future[Result]] = deque()
    with closing(_Pool(function, workers)) as pool:
        try:
            for item in items:
                pending.append(pool.submit(item))
                if len(pending) >= (ahead or workers + 2):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BaseException:
            abort()
            raise


def alongside(
    function: Callable[[Item], object], items: Iterable[Item], behind: int = 3
) -> Iterator[Item]:
    """Pass items on, while one other thread calls `function` on each, at most `behind` items late.

    The first is dealt with on this thread, since many callers have only one.
    """
    pending: deque[Future[object]] = deque()
    with closing(_Pool(function, 1)) as pool:
        for index, item in enumerate(items):
            if index:
                pending.append(pool.submit(item))
            else:
                function(item)
            yield item
            if len(pending) > behind:
                pending.popleft().result()
        for future in pending:
            future.result()


@contextmanager
def meanwhile(steps: Iterator[object]) -> Iterator[Callable[[], None]]:
    """Take some steps during the block, if the system grants a thread, and drop those left over.

    The block gets a function that sees them all taken. Only that raises the error of a step.
    """
    leaving, failures = threading.Event(), list[BaseException]()

    def advance() -> None:
        try:
            for _ in steps:
                if leaving.is_set():
                    break
        except BaseException as error:
            failures.append(error)

    def wait() -> None:
        if thread.ident:
            thread.join()

    def finish() -> None:
        wait()
        if failures:
            raise failures[0]
        for _ in steps:
            pass

    thread = threading.Thread(target=advance, daemon=True)
    try:
        with suppress(RuntimeError):
            thread.start()
        yield finish
    finally:
        leaving.set()
        wait()

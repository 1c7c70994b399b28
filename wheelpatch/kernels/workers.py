"""Worker processes for work that holds the interpreter's lock.

`multiprocessing` would need a `__main__` guard in every program that calls our API, and leaves its
workers behind when the parent is killed. These end when their standard input does, also
in the middle of a call.
"""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NoReturn, ParamSpec, TypeVar, cast

from wheelpatch.errors import InputError, WheelpatchError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Workers:
    """Calls functions in `count` other processes, from as many threads; with 0, in this one."""

    def __init__(self, count: int) -> None:
        command = [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)]
        started = []
        with suppress(OSError):  # Fewer will do, where the system grants no more.
            for _ in range(count):
                pipe = subprocess.PIPE
                started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe))
        self._take(started)

    def _take(self, processes: Sequence[subprocess.Popen[bytes]]) -> None:
        self._all = processes
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        for process in processes:
            self._idle.put(process)

    @contextmanager
    def reserve(self) -> Iterator["Workers"]:
        """One of the workers, for calls of which the first leaves something for the later ones."""
        held = [self._idle.get()] if self._all else []
        one = Workers(0)
        one._take(held)
        try:
            yield one
        finally:
            for process in held:
                self._idle.put(process)

    def call(
        self,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        if not self._all:
            return function(*args, **kwargs)
        process = self._idle.get()
        try:
            _send(cast(IO[bytes], process.stdin), (function, args, kwargs))
            error, result = pickle.load(cast(IO[bytes], process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError) as cause:
            raise InputError(
                "A worker process ended early, most likely for lack of memory.",
                "Set WHEELPATCH_JOBS=1, and run the command again.",
            ) from cause
        finally:
            self._idle.put(process)
        if error:
            raise error
        return cast(Result, result)

    def kill(self) -> None:
        """End the calls that are under way. They and all later ones raise an error."""
        for process in self._all:
            process.kill()

    def close(self) -> None:
        self.kill()
        for process in self._all:
            with suppress(OSError), process:
                pass


def _send(pipe: IO[bytes], message: Any) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    # Ctrl-C is the parent's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.disable()  # The work makes millions of objects and no cycles, so the search only takes time.
    # On Windows, a thread that waits on standard input holds up whatever else touches it.
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def receive() -> Any:
        try:
            return pickle.load(pipe)
        except (EOFError, OSError, MemoryError, pickle.UnpicklingError):
            _end()

    def listen() -> None:
        while True:
            calls.put(receive())

    take: Callable[[], Any] = calls.get
    try:
        threading.Thread(target=listen, daemon=True).start()
    except RuntimeError:  # Under `ulimit -v`, the end of the parent shows only between calls.
        take = receive
    with suppress(OSError, MemoryError):
        while True:
            _send(sys.stdout.buffer, _answer(*take()))
    _end()


def _end() -> NoReturn:
    os._exit(0)


def _answer(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Exception | None, Any]:
    try:
        return None, function(*args, **kwargs)
    except WheelpatchError as error:
        return error, None

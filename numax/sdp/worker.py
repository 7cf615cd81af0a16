"""Function calls in a child process, which an interrupt can kill.

SCS installs its own SIGINT handler, discards a SIGINT that arrives during its factorisation, and
delays Python's other signal handlers until it returns. In a child process it can do none of this:
the parent only waits on a pipe.

The child is a plain subprocess, because `multiprocessing` and loky refuse to start one from a
daemonic process such as a Dask worker.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

type Worker = subprocess.Popen[bytes]

# A terminal sends SIGINT to the whole process group, and it is the parent that reports it.
_ENTRY_POINT = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from {__name__} import serve_requests
serve_requests()
"""


def call_in_worker[T](function: Callable[..., T], *args: Any) -> T:
    """Return ``function(*args)``, computed in a child process, or raise its exception.

    Any exception in the caller, such as ``KeyboardInterrupt``, kills the child. Otherwise it is
    reused, since importing CVXPY takes longer than a small solve.
    """
    idle_workers = _get_idle_workers(os.getpid())
    worker = _acquire_worker(idle_workers)
    assert worker.stdin and worker.stdout
    try:
        pickle.dump((function, args), worker.stdin)
        worker.stdin.flush()
        result, error = pickle.load(worker.stdout)
    except BaseException as failure:
        _kill_worker(worker)
        if isinstance(failure, EOFError | BrokenPipeError):
            raise ChildProcessError(
                f"The solver's process exited with code {worker.returncode}. "
                "It may have run out of memory."
            ) from None
        raise
    idle_workers.append(worker)
    if error is not None:
        raise error
    return result


def serve_requests() -> None:
    """Run in the child: answer each request on stdin, and exit as soon as the parent closes it."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Native code may print.
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            threading.Thread(target=_answer_request, args=(replies, *request), daemon=True).start()
    os._exit(0)


def _answer_request(replies: BinaryIO, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
    try:
        reply = pickle.dumps((function(*args), None))
    except Exception as error:
        reply = pickle.dumps((None, error))
    replies.write(reply)
    replies.flush()


@cache
def _get_idle_workers(process_id: int) -> list[Worker]:
    """Return the workers of one process, so that a forked process shares none of its parent's."""
    workers: list[Worker] = []

    @atexit.register
    def kill_workers() -> None:
        while workers and os.getpid() == process_id:
            _kill_worker(workers.pop())

    return workers


def _acquire_worker(idle_workers: list[Worker]) -> Worker:
    with suppress(IndexError):  # Testing for an empty list first would race with other threads.
        while (worker := idle_workers.pop()).poll() is not None:
            _kill_worker(worker)
        return worker
    command = [sys.executable, "-P", "-c", _ENTRY_POINT, *map(str, sys.path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _kill_worker(worker: Worker) -> None:
    with suppress(BrokenPipeError), worker:  # Leaving the block closes the pipes and waits.
        worker.kill()

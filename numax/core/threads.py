"""Thread counts and pools, and limits that keep BLAS from oversubscribing them."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import NamedTuple

from threadpoolctl import ThreadpoolController


class _Workers(NamedTuple):
    executor: ThreadPoolExecutor
    n_threads: int


_workers: ContextVar[_Workers | None] = ContextVar("workers", default=None)
_lock = threading.Lock()
_restore = ExitStack()
# The identifier of the thread that set the global limit, once for each of its open contexts.
_owners: list[int] = []


@cache
def _get_blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _get_per_thread_blas() -> ThreadpoolController:
    """Select the libraries whose limit is thread-local."""
    paths = [
        library["filepath"]
        for library in _get_blas().info()
        if library["internal_api"] == "mkl"
        or (library["internal_api"], library.get("threading_layer")) == ("openblas", "openmp")
    ]
    return _get_blas().select(filepath=paths)


def resolve_thread_count(n_jobs: int | None) -> int:
    """Interpret ``n_jobs`` as joblib does. None follows BLAS, which joblib's workers limit."""
    if n_jobs is None and (workers := _workers.get()):  # BLAS may have been limited since.
        return workers.n_threads
    if n_jobs is None and (libraries := _get_blas().info()):
        return min(library["num_threads"] for library in libraries)
    from joblib import effective_n_jobs

    if n_jobs is None:  # threadpoolctl does not see Apple's Accelerate, which reads this variable.
        n_jobs = int(os.environ.get("VECLIB_MAXIMUM_THREADS") or 0) or -1
    return effective_n_jobs(n_jobs)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread.

    Where the limit is global, threadpoolctl lets only the thread that set it restore it. So the
    first thread to enter sets and restores it, and other threads set only thread-local limits.
    """
    thread_id = threading.get_ident()
    with _lock:
        if not _owners:
            _restore.enter_context(_get_blas().limit(limits=1))
        if is_owner := not _owners or _owners[0] == thread_id:
            _owners.append(thread_id)
    try:
        with nullcontext() if is_owner else _get_per_thread_blas().limit(limits=1):
            yield
    finally:
        if is_owner:
            with _lock:
                _owners.pop()
                if not _owners:
                    _restore.close()


@contextmanager
def open_thread_pool(n_jobs: int | None) -> Iterator[ThreadPoolExecutor]:
    """Yield ``n_jobs`` threads with single-threaded BLAS. Pending tasks are cancelled on exit."""
    with _open_workers(n_jobs) as workers, limit_blas_threads():
        try:
            yield workers.executor
        finally:
            workers.executor.shutdown(cancel_futures=True)


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Run :func:`map_in_threads` on one pool of ``n_jobs`` threads inside this context."""
    with _open_workers(n_jobs) as workers:
        token = _workers.set(workers)
        try:
            yield
        finally:
            _workers.reset(token)


def get_thread_count() -> int:
    """Return the number of threads that :func:`map_in_threads` would use."""
    return workers.n_threads if (workers := _workers.get()) else resolve_thread_count(None)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], *, uses_blas: bool = False
) -> list[R]:
    """Apply a ``function`` that releases the GIL to ``items``, and return the results in order.

    If several items raise, the exception of the first one propagates.
    """
    items, workers = list(items), _workers.get()
    if len(items) <= 1:
        return [*map(function, items)]
    if workers is None:
        with use_threads(None):
            return map_in_threads(function, items, uses_blas=uses_blas)
    with limit_blas_threads() if uses_blas else nullcontext():
        return [*(workers.executor.map if workers.n_threads > 1 else map)(function, items)]


@contextmanager
def _open_workers(n_jobs: int | None) -> Iterator[_Workers]:
    count, limit = resolve_thread_count(n_jobs), partial(_get_per_thread_blas().limit, limits=1)
    with ThreadPoolExecutor(count, initializer=limit) as executor:
        yield _Workers(executor, count)

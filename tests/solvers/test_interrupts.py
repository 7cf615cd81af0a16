"""A signal stops a fit that is inside SCS, which would otherwise discard or delay it."""

import os
import signal
import threading

import numpy as np
import psutil
import pytest

from numax.cli import main
from numax.datasets import load_digits
from numax.sdp.worker import call_in_worker


@pytest.fixture
def default_sigint_handler():
    """A background shell starts pytest with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_cvxpy_fit(signal_number, tmp_path, capsys, default_sigint_handler):
    np.save(tmp_path / "data.npy", load_digits()[0][:300])
    call_in_worker(exec, "import cvxpy", {})
    worker, finished = psutil.Process(call_in_worker(os.getpid)), threading.Event()
    busy_time = worker.cpu_times().user + 0.3

    def signal_when_busy():
        while not finished.wait(0.01):
            if worker.cpu_times().user > busy_time:
                return os.kill(os.getpid(), signal_number)

    threading.Thread(target=signal_when_busy, daemon=True).start()
    arguments = ["--delta", "0.2", "--solver", "cvxpy", "-o", str(tmp_path / "model.npz")]
    try:
        exit_code = main(["fit", str(tmp_path / "data.npy"), *arguments])
    finally:
        finished.set()
    assert exit_code == 128 + signal_number and capsys.readouterr().err.endswith("Interrupted.\n")
    assert not worker.is_running() and not (tmp_path / "model.npz").exists()


def test_a_worker_is_reused_after_an_exception_and_replaced_after_a_crash():
    process_id = call_in_worker(os.getpid)
    with pytest.raises(ValueError, match="invalid literal"):
        call_in_worker(int, "ten")
    assert call_in_worker(os.getpid) == process_id != os.getpid()
    with pytest.raises(ChildProcessError, match="exited with code 3"):
        call_in_worker(os._exit, 3)
    assert call_in_worker(print, "not part of the reply") is None

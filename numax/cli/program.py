"""The ``numax`` program: its commands, and how every run ends."""

import os
import signal
import socket
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

import numax
from numax.cli.calibrate import calibrate
from numax.cli.compare import compare
from numax.cli.console import ExitCode, print_message
from numax.cli.deploy import export, transform
from numax.cli.fit import fit
from numax.cli.pairs import pairs
from numax.cli.verify import verify
from numax.core.atomic import remove_temporary_files

# The signals that end a run, and the seconds allowed for writing a checkpoint and removing
# temporary files. A person waits on Ctrl-C, and Docker waits ten seconds after SIGTERM.
GRACE_SECONDS: dict[int, float] = {
    getattr(signal, name): seconds
    for name, seconds in {"SIGINT": 1.5, "SIGTERM": 8, "SIGHUP": 8}.items()
    if hasattr(signal, name)
}


@click.group(
    commands=[fit, transform, verify, calibrate, pairs, compare, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(numax.__version__, prog_name="numax")
def program() -> None:
    """Learn a short matrix that keeps every pairwise distance, and certify it.

    DATA is a file of vectors (npy, npz, CSV, TSV, Parquet, HDF5, fvecs, bvecs, mat, IDX), or one
    of the built-in names digits, squares, mnist, mnist20, mnist-test and mnist20-test.

    \b
    Examples:
      numax compare digits
      numax fit vectors.npy --delta 0.2 -o model.npz
      numax transform model.npz vectors.npy -o short.npy
      numax verify model.npz vectors.npy
      numax pairs model.npz short.npy --radius 0.3 -o pairs.csv
      numax export model.npz -o model.onnx

    \b
    ExitCode codes:
      0    done
      1    a file or a value cannot be used
      2    wrong usage
      3    delta is not met
      4    a fit ended at a limit, or a promise could not be tested on every pair
      130  interrupted by Ctrl-C; 143 by SIGTERM, 129 by SIGHUP
    """  # noqa: D301


def main(args: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Any failure is one line on standard error."""
    received: list[int] = []
    try:
        with _exit_on_signal(received), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}")
            return int(program.main(args, "numax", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return ExitCode.USAGE
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "numax"
        print_message(f"Error: {error.format_message()} See '{command} --help'.")
        return ExitCode.USAGE
    except click.Abort, KeyboardInterrupt:
        print_message("Interrupted.")
        return 128 + received[0] if received else ExitCode.INTERRUPTED
    except Exception as error:
        if os.environ.get("NUMAX_DEBUG"):
            raise
        print_message(f"Error: {_describe_error(error)}")
        return ExitCode.ERROR


def _describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError | MemoryError | ImportError):
        return str(error) or type(error).__name__
    return f"{error!r}. This is a bug in numax: set NUMAX_DEBUG=1 for the traceback."


@contextmanager
def _exit_on_signal(received: list[int]) -> Iterator[None]:
    """End the process soon after a signal, even inside a long call of BLAS or the compiler.

    Python raises ``KeyboardInterrupt`` only between its own instructions, but it reports the
    signal to a socket at once. Outputs are written atomically, so leaving abruptly is safe.
    A signal that would have killed the process is treated like Ctrl-C, and put in ``received``.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    finished, (receiver, sender) = threading.Event(), socket.socketpair()

    def raise_interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # A repeat must not cut the checkpoint short.
            raise KeyboardInterrupt

    def enforce_timeout() -> None:
        with receiver:
            while number := receiver.recv(1):
                if number[0] in handled and not finished.wait(GRACE_SECONDS[number[0]]):
                    remove_temporary_files()
                    os.write(2, b"\x1b[?25h" * os.isatty(2) + b"\nInterrupted.\n")
                    os._exit(128 + number[0])

    fatal = [number for number in GRACE_SECONDS if signal.getsignal(number) == signal.SIG_DFL]
    handled = {signal.SIGINT, *fatal}
    sender.setblocking(False)
    previous = signal.set_wakeup_fd(sender.fileno())
    threading.Thread(target=enforce_timeout, daemon=True).start()
    try:
        for number in fatal:
            signal.signal(number, raise_interrupt)
        yield
    finally:
        finished.set()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        signal.set_wakeup_fd(previous)
        sender.close()

import os
import shutil

# Without a GPU, Triton's kernels run in its interpreter. It reads this when it is first imported.
if shutil.which("nvidia-smi") is None:
    os.environ.setdefault("TRITON_INTERPRET", "1")


def pytest_configure(config):
    """Give each of xdist's workers one BLAS thread. More would spin against one another."""
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

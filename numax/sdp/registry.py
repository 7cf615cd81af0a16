"""The solvers of the SDP, by name."""

from numax.data.validation import check_choice
from numax.optimize.solution import Solver
from numax.sdp.admm import ADMMSolver
from numax.sdp.burer_monteiro import BurerMonteiroSolver
from numax.sdp.cvxpy_solver import CVXPYSolver

SOLVERS: dict[str, Solver] = {
    "factored": BurerMonteiroSolver(),
    "admm": ADMMSolver(),
    "cvxpy": CVXPYSolver(),
}


def get_solver(name: str) -> Solver:
    """Return a solver with its default settings."""
    check_choice("solver", name, SOLVERS)
    return SOLVERS[name]

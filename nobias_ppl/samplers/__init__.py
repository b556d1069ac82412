"""PyMC step methods, and the loop that runs them to convergence."""

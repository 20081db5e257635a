"""The solvers against theory, experiment and other solvers. The tests run the quick cases."""

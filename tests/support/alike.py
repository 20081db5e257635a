import json

import numpy as np


def assert_alike(solver, expected):
    """Both solvers have the same state, contacts, summary and results, bit for bit."""
    for ours, theirs in ((solver.state(), expected.state()), (solver.contacts(), expected.contacts())):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            np.testing.assert_array_equal(ours[key], theirs[key], key)
    assert json.dumps([solver.summary(), solver.results()]) == json.dumps([expected.summary(), expected.results()])

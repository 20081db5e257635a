"""Connected components of a graph."""

import numpy as np


def components(count: int, links: np.ndarray) -> np.ndarray:
    """Return the number of each node's connected component. Each row of `links` joins two of the `count` nodes."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links), bool), tuple(links.T)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)

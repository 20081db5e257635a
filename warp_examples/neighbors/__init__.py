"""Cell-sorted particles with neighbour lists that never miss a pair, shared by DEM and SPH."""

"""Where particles are kept on the device: declared columns, in fixed-point space. DEM and SPH share it."""

"""What kernels need to move heat and a user's values between particles.

A particle's temperature and its three values share one record. Its *flows* are the four rates at which it gains them:
a heat flow [W], and an amount a second of each value. Both particles of a contact get the same whole number of units,
so what one gains the other loses, and the order of the terms does not matter.
"""

import warp as wp

from warp_examples.dem.data.accumulators import Total

HEAT = 0
"""The place of the temperature in its record, and of the heat flow among the flows. The user's values follow."""


@wp.struct
class FlowData:
    units: wp.vec4  # the units of a particle's sums in one of each flow; they are powers of two
    inverse_specific_heats: wp.array[float]  # by material [kg K/J]
    halves: wp.array2d[wp.vec4]  # by particle near a mesh: the flows that each kernel found; see `meshes/handover.py`
    wall_heat: wp.array2d[Total]  # an accumulator, by wall: the heat flow to the particles, summed over all steps

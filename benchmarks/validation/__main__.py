"""Runs every known answer, and writes their section of the validation page."""

import argparse

from benchmarks.validation import (
    adhesion,
    bonds,
    bulk,
    clumps,
    contacts,
    fluid,
    gravity,
    oedometer,
    page,
    process,
    turning,
)
from benchmarks.validation.answers import Result

CASES = (
    *(contacts.two_spheres, contacts.sphere_on_wall, contacts.restitution, contacts.oblique, contacts.rolling),
    *(process.two_materials, process.lattice_stress, process.archard, oedometer.oedometer),
    *(turning.rolling_spring, turning.twisting_spring, adhesion.jkr),
    *(clumps.inertia, clumps.tumbling, clumps.off_centre, bonds.cantilever),
    *(bulk.chute, bulk.bed, bulk.beverloo),
    *(fluid.dam_break, fluid.long_dam_break, fluid.tank),
    *(gravity.accelerations, gravity.figure_eight, gravity.plummer),
)
_INTRODUCTION = """`python -m benchmarks.validation` wrote this section on {device}. Every case uses the real solver.

![The plotted cases](../images/validation.webp)

The four impacts are tests 1 to 4 of Chung & Ooi (2011), with answers from Hertz's theory and rigid-body
mechanics. The hit of two materials, the oedometer and the chute's energies are LAMMPS's, and the bed's height is
DEM-Engine's. A sphere that is launched without spin rubs by m v² / (7 μ) before it rolls. Beverloo's law is
rate = C ρ √g (D − 1.5 d)^2.5, here for a flat bottom; C is known only roughly.

The dam breaks are Martin & Moyce's (1952), a column a wide and 2a high, and that of Lobovský et al. (2014), 0.6 m long
and H = 0.3 m deep with a wall at 1.61 m. Their data are as digitised in PySPH. Our front leads Martin & Moyce's by
about a fifth, and so does the front that Koshizuka & Oka (1996) computed by the MPS method. Lobovský's sensor is 30 mm
above the floor. The impulse on it comes out as measured, but our peak is lower and our later pressure is higher, and
neither passes a check. PySPH's EDAC scheme, which also slides freely over the floor, is off in the same directions.
`python -m benchmarks.validation.in_pysph` gives its row in the last table. At 10 mm our sensor first reads single
particles that rebound, which are under tension.

The oblique hits under twisting and adhesion, and the L's hit on a wall, are LAMMPS's. Its twisting stiffness kφ and its
damping of JKR [are not ours](../simulation/physics.md#twisting), so the rows that name those run a
[user's law](../simulation/own-laws.md) that has them. The L's tumble is from a Runge–Kutta solution of Euler's
equations, and the beam's answers are from Euler's theory. The tests also run LAMMPS itself on packs under each law, on
clumps and on bonds.
"""


def main() -> int:
    options, device = page.parse(argparse.ArgumentParser(description=__doc__))
    results = {}
    for case in CASES:
        title = str(case.__doc__)
        if case in (bulk.bed, bulk.beverloo) and device.is_cpu:
            results[title] = Result(remark="not run: it needs a GPU")
        elif (case is bulk.chute and not bulk.chute_data()) or (
            case is oedometer.oedometer and not oedometer.can_run()
        ):
            results[title] = Result(remark="not run: it needs LAMMPS")
        else:
            results[title] = case(device)
        print(*page.rows(title, results[title]), sep="\n", flush=True)
    page.write(options.output, "## Known answers", _INTRODUCTION, results, "validation.webp", device)
    return page.exit_status(results)


if __name__ == "__main__":
    raise SystemExit(main())

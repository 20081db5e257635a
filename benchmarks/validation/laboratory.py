"""Runs the element tests and the cases of heat, and writes their section of the validation page."""

import argparse

from benchmarks.validation import cell, heat, page
from benchmarks.validation.answers import Result

CASES = (
    cell.jamming,
    cell.triaxial,
    cell.simple_shear,
    heat.two_spheres,
    heat.chain_between_walls,
    heat.insulated_drum,
)
_INTRODUCTION = """`python -m benchmarks.validation.laboratory` wrote this section on {device}.

![The triaxial test, the sheared cell and the chain](../images/laboratory.webp)

The triaxial test and the shear start from the same 2,000 spheres here and in LAMMPS, under `fix deform`. In the
triaxial test LAMMPS's cell takes the strains that our servo chose. The shear is chaotic, so its stresses are means over
strains from 5 to 20. The answers for heat follow from the conductance of each contact.
"""


def main() -> int:
    options, device = page.parse(argparse.ArgumentParser(description=__doc__))
    results = {}
    for case in CASES:
        title, lacks_lammps = str(case.__doc__), case in (cell.triaxial, cell.simple_shear) and not cell.can_run()
        results[title] = Result(remark="not run: it needs LAMMPS") if lacks_lammps else case(device)
        print(*page.rows(title, results[title]), sep="\n", flush=True)
    page.write(options.output, "## Laboratory tests", _INTRODUCTION, results, "laboratory.webp", device)
    return page.exit_status(results)


if __name__ == "__main__":
    raise SystemExit(main())

"""Contact laws. Each is one object, so no code outside this folder needs to know which law a scene has."""

from warp_examples.dem.laws.cohesive import Cohesive
from warp_examples.dem.laws.hertz import Hertz
from warp_examples.dem.laws.hooke import Hooke
from warp_examples.dem.laws.law import Law

LAWS: dict[str, type[Law]] = {law.name: law for law in (Hertz, Hooke, Cohesive)}

__all__ = ["LAWS", "Cohesive", "Hertz", "Hooke", "Law"]

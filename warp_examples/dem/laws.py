"""Contact laws on the device. Each is a pure function of one contact; SI units throughout."""

import warp as wp


@wp.struct
class Material:
    """A law's constants. `warp_examples.dem.materials` says what each law puts here."""

    normal_stiffness: float
    tangential_stiffness: float
    normal_damping: float
    tangential_damping: float
    friction: float
    rolling_friction: float
    reach: float  # the widest gap that still counts as a contact [m]


@wp.struct
class Contact:
    normal: wp.vec3  # towards this particle
    overlap: float  # [m]
    velocity: wp.vec3  # of this particle's surface, relative to the other's [m/s]
    radius: float  # Ri Rj / (Ri + Rj) [m]
    mass: float  # mi mj / (mi + mj) [kg]
    spring: wp.vec3  # tangential displacement so far [m]
    dt: float  # over which the spring stretches [s]


@wp.struct
class Response:
    normal: float  # repulsion [N]
    tangential: wp.vec3  # [N]
    spring: wp.vec3
    inset: float  # how far inside the surface the tangential force acts [m]
    energy: float  # stored elastically [J]


@wp.func
def cohesive(material: Material, contact: Contact) -> Response:
    """Fn = k δ − c min(vn, 0), which pulls across a small gap, and viscous friction capped at μ |Fn|."""
    approach = wp.dot(contact.velocity, contact.normal)
    sliding = contact.velocity - approach * contact.normal
    elastic = material.normal_stiffness * contact.overlap
    normal = elastic - material.normal_damping * wp.min(approach, 0.0)
    drag = material.tangential_damping
    limit = material.friction * wp.abs(normal)
    if drag * drag * wp.length_sq(sliding) > limit * limit:
        drag = limit / wp.length(sliding)
    return Response(normal, -drag * sliding, wp.vec3(), 0.0, 0.5 * elastic * contact.overlap)


@wp.func
def coulomb(
    friction: float, normal: float, stiffness: float, spring: wp.vec3, damping: wp.vec3
) -> tuple[wp.vec3, wp.vec3]:
    """The tangential force −Kt s − Ct vt, held to μ |Fn|, and the spring that gives it."""
    force = -stiffness * spring - damping
    limit = friction * wp.abs(normal)
    if wp.length_sq(force) > limit * limit:
        # As in LAMMPS, a contact that slips in the pass before the first step has no friction yet.
        force *= wp.where(wp.length_sq(spring) > 0.0, limit / wp.length(force), 0.0)
        return force, (force + damping) * (-1.0 / wp.max(stiffness, 1.0e-30))
    return force, spring


@wp.func
def hooke(material: Material, contact: Contact) -> Response:
    """Fn = kn δ − m* γn vn, and Ft = −kt s − m* γt vt."""
    n = contact.normal
    approach = wp.dot(contact.velocity, n)
    sliding = contact.velocity - approach * n
    elastic = material.normal_stiffness * contact.overlap
    normal = elastic - contact.mass * material.normal_damping * approach
    stretched = contact.spring + sliding * contact.dt
    stiffness = material.tangential_stiffness
    damping = contact.mass * material.tangential_damping * sliding
    tangential, spring = coulomb(material.friction, normal, stiffness, stretched - wp.dot(stretched, n) * n, damping)
    return Response(
        normal, tangential, spring, 0.0, 0.5 * (elastic * contact.overlap + stiffness * wp.length_sq(spring))
    )


@wp.func
def hertz(material: Material, contact: Contact) -> Response:
    """Hertz–Mindlin. With a = sqrt(R* δ): Kn = (4/3) E* a, Kt = 8 G* a, and both dampers α sqrt(m* Kn)."""
    n = contact.normal
    approach = wp.dot(contact.velocity, n)
    sliding = contact.velocity - approach * n
    patch = wp.sqrt(contact.overlap * contact.radius)
    normal_stiffness = material.normal_stiffness * patch
    damper = material.normal_damping * wp.sqrt(contact.mass * normal_stiffness)
    normal = normal_stiffness * contact.overlap - damper * approach
    turned = contact.spring - wp.dot(contact.spring, n) * n
    if wp.length_sq(turned) > 0.0:
        turned *= wp.sqrt(wp.length_sq(contact.spring) / wp.length_sq(turned))
    stiffness = material.tangential_stiffness * patch
    tangential, spring = coulomb(material.friction, normal, stiffness, turned + sliding * contact.dt, damper * sliding)
    energy = 0.4 * normal_stiffness * contact.overlap * contact.overlap + 0.5 * stiffness * wp.length_sq(spring)
    return Response(normal, tangential, spring, 0.5 * contact.overlap, energy)


@wp.func
def rolling_torque(material: Material, contact: Contact, normal: float, relative_spin: wp.vec3, dt: float) -> wp.vec3:
    """A torque of μr R* |Fn| against rolling, eased near rest so that it never reverses the motion."""
    rolling = relative_spin - wp.dot(relative_spin, contact.normal) * contact.normal
    full = material.rolling_friction * contact.radius * wp.abs(normal) / wp.max(wp.length(rolling), 1.0e-20)
    return -wp.min(full, 0.1 * contact.mass * contact.radius * contact.radius / dt) * rolling

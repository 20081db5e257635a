"""Turns Newton's shapes into walls."""

import warnings
from typing import Any, NamedTuple

import newton
import numpy as np
from newton import GeoType
from scipy.spatial.transform import Rotation as Turn

from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.primitives import BoxWall, Cone, Cylinder, Plane, SphereWall
from warp_examples.dem.scene.rotation import Rotation
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError

GLOBAL = -1  # the world of whatever is in all of them
_NEGLIGIBLE_MARGIN = 0.1  # in radii of the smallest particle
_MESHES = (GeoType.MESH, GeoType.CONVEX_MESH)


class Shape(NamedTuple):
    """One of Newton's shapes, in the frame of its body, or of the world if it has none."""

    label: str
    body: int
    kind: int
    size: np.ndarray
    """Newton's `shape_scale`, whose meaning depends on the kind."""
    position: Any
    turn: Turn
    friction: float
    source: Any
    world: int
    """Newton's number of its world, or `GLOBAL`."""


def shapes_of(model: newton.Model, smallest_radius: float) -> list[Shape]:
    """Return the shapes that collide with particles."""
    if not model.shape_count:
        return []
    columns = "body", "type", "scale", "transform", "material_mu", "margin", "flags", "world"
    rows = zip(
        model.shape_label,
        model.shape_source,
        *(getattr(model, f"shape_{name}").numpy() for name in columns),
        strict=True,
    )
    shapes = []
    for label, source, body, kind, scale, transform, friction, margin, flags, world in rows:
        if flags & newton.ShapeFlags.COLLIDE_PARTICLES and kind not in (GeoType.NONE, GeoType.GAUSSIAN):
            if margin > _NEGLIGIBLE_MARGIN * smallest_radius:
                warnings.warn(
                    f"particles meet the shape {label!r} itself, and not its margin of {margin:g} m", stacklevel=2
                )
            place = transform[:3].astype(float), Turn.from_quat(transform[3:])
            shapes.append(
                Shape(label, int(body), int(kind), scale.astype(float), *place, float(friction), source, int(world))
            )
    return shapes


def _as_primitive(shape: Shape, keys: dict[str, Any]) -> Wall | None:
    (x, y, z), middle, axis = shape.size.tolist(), shape.position, shape.turn.apply([0, 0, 1])
    if shape.kind == GeoType.PLANE and min(x, y) <= 0:
        return Plane(middle, axis, **keys)
    if shape.kind == GeoType.SPHERE:
        return SphereWall(middle, x, inside=False, **keys)
    if shape.kind == GeoType.BOX:
        degrees = shape.turn.as_rotvec(degrees=True)
        rotate = Rotation(degrees, float(np.linalg.norm(degrees))) if degrees.any() else None
        return BoxWall(middle, (2 * x, 2 * y, 2 * z), inside=False, rotate=rotate, **keys)
    if shape.kind == GeoType.CYLINDER and not z:  # The third number makes a barrel.
        return Cylinder(middle - y * axis, axis, x, inside=False, length=2 * y, **keys)
    if shape.kind == GeoType.CONE:
        return Cone(middle - y * axis, axis, x, top_radius=0.0, length=2 * y, inside=False, **keys)
    return None


def _newtons_mesh(shape: Shape) -> newton.Mesh:
    (x, y, z), make = shape.size.tolist(), newton.Mesh
    plain: dict[str, Any] = {"compute_inertia": False}
    upright = plain | {"up_axis": newton.Axis.Z}
    match shape.kind:
        case GeoType.SPHERE:
            return make.create_sphere(x, **plain)
        case GeoType.ELLIPSOID:
            return make.create_ellipsoid(x, y, z, **plain)
        case GeoType.CAPSULE:
            return make.create_capsule(x, y, **upright)
        case GeoType.CYLINDER:
            return make.create_cylinder(x, y, barrel_radius=z, **upright)
        case GeoType.CONE:
            return make.create_cone(x, y, **upright)
        case GeoType.BOX:
            return make.create_box(x, y, z, **plain)
        case GeoType.PLANE if min(x, y) > 0:
            return make.create_plane(x, y, **plain)
        case GeoType.HFIELD:
            field = shape.source
            heights = field.min_z + field.data * (field.max_z - field.min_z)
            return make.create_heightfield(heights.T, 2 * field.hx, 2 * field.hy, ground_z=field.min_z, **plain)
    raise InputError(f"the shape {shape.label!r} is an endless plane, so it must be the only shape of its body")


def _corners(shape: Shape) -> np.ndarray:
    """Return the shape's triangles, as an array of shape (F, 3, 3) [m]."""
    mesh = shape.source if shape.kind in _MESHES else _newtons_mesh(shape)
    vertices = np.asarray(mesh.vertices, float) * (shape.size if shape.kind in (*_MESHES, GeoType.HFIELD) else 1.0)
    return np.asarray((shape.turn.apply(vertices) + shape.position)[np.reshape(mesh.indices, (-1, 3))])


def wall_of(shapes: list[Shape], has_friction: bool, **keys: Any) -> Wall:
    """Return one wall for shapes that move as one. `has_friction` is whether the law has that key."""
    if has_friction:
        frictions = {shape.friction for shape in shapes}
        keys["contact"] = {"friction": sum(frictions) / len(frictions)}
        if len(frictions) > 1:
            warnings.warn(
                f"the shapes of the body {keys['name']!r} differ in mu, so particles meet their mean", stacklevel=2
            )
    if len(shapes) == 1 and (primitive := _as_primitive(shapes[0], keys | {"rigid": True})):
        return primitive
    vertices, faces = np.unique(np.concatenate([*map(_corners, shapes)]).reshape(-1, 3), axis=0, return_inverse=True)
    return Mesh(vertices, faces.reshape(-1, 3), rigid=True, **keys)

"""Where a sphere's contacts with meshes are kept.

During a step, its face contacts are in shared memory if they are few, or else in `MeshLists.face_contacts`. From one
step to the next, their history is in the contact list, keyed by each contact's direction.
"""

import warp as wp

from warp_examples.dem.data.contact_list import ContactList, load_word
from warp_examples.dem.data.history import direction_in_key
from warp_examples.dem.data.meshes import FaceContact, MeshLists, NearParticle
from warp_examples.dem.meshes.mesh_search import BLOCK
from warp_examples.dem.meshes.work_assignment import Team

# The face contacts that a thread keeps in shared memory. With more, the meshes' kernel would take so much of a GPU's
# cache that the main kernel, which runs beside it, would be a third slower.
_IN_SHARED_MEMORY = 2
_SAME_CONTACT = 32 * 32  # the squared difference between two keys' directions, at about 30°


@wp.struct
class ContactStorage:
    """Two addresses for face contacts. They are equal on a CPU, and for a warp's team, whose members share contacts."""

    shared: wp.uint64  # for the first few
    spill: wp.uint64  # with space for one for each candidate
    shared_length: int


@wp.func_native(f"""
#ifdef __CUDA_ARCH__
    // An odd number of 8-byte words for each thread keeps the threads in different banks.
    __shared__ wp::uint64 memory[{BLOCK}][{_IN_SHARED_MEMORY * wp.types.type_size_in_bytes(FaceContact) // 8 | 1}];
    return (wp::uint64)memory[threadIdx.x];
#else
    return otherwise;
#endif
""")
def _shared_memory(otherwise: wp.uint64) -> wp.uint64:
    """The address of this thread's part of shared memory. A CPU has none, and gets `otherwise`."""


@wp.func_native("return (wp::uint64)(face_contacts.data + first);")
def _address_of(face_contacts: wp.array[FaceContact], first: int) -> wp.uint64: ...


@wp.func
def storage_for(mesh_lists: MeshLists, near_particle: NearParticle, team: Team) -> ContactStorage:
    """A team's storage. A thread takes the memory of its idle neighbours too."""
    shared_length = _IN_SHARED_MEMORY * team.spacing
    spill = _address_of(mesh_lists.face_contacts, near_particle.first_candidate)
    return ContactStorage(wp.where(team.size == 1, _shared_memory(spill), spill), spill, shared_length)


@wp.func
def store_contact(storage: ContactStorage, index: int, face_contact: FaceContact) -> None:
    address = wp.where(index < storage.shared_length, storage.shared, storage.spill)
    face_contacts = wp.array(ptr=address, shape=(index + 1,), dtype=FaceContact)
    face_contacts[index] = face_contact


@wp.func
def gathered_contacts(storage: ContactStorage, count: int) -> wp.uint64:
    """Bring the `count` stored face contacts into one array, and return its address."""
    if count <= storage.shared_length or storage.shared == storage.spill:
        return storage.shared
    shared = wp.array(ptr=storage.shared, shape=(storage.shared_length,), dtype=FaceContact)
    spill = wp.array(ptr=storage.spill, shape=(count,), dtype=FaceContact)
    for index in range(storage.shared_length):
        spill[index] = shared[index]
    return storage.spill


@wp.func
def earlier_contact(contact_list: ContactList, near_particle: NearParticle, key: int) -> wp.int64:
    """The entry of the last step's contact with the nearest direction, if one is within about 30°, or else −1.

    Following the direction and not the triangle carries a spring across seams.
    """
    best = wp.int64(-1)
    best_key = int(0)
    least = int(_SAME_CONTACT)
    for index in range(near_particle.history_count):
        entry = near_particle.history_at + wp.int64(index)
        earlier = load_word(contact_list.words, entry)
        turn = direction_in_key(earlier) - direction_in_key(key)
        if wp.dot(turn, turn) < least or (wp.dot(turn, turn) == least and earlier < best_key):
            best = entry
            best_key = earlier
            least = wp.dot(turn, turn)
    return best


@wp.func
def has_key(contact_list: ContactList, first: wp.int64, count: int, key: int) -> bool:
    found = bool(False)
    for index in range(count):
        found = found or load_word(contact_list.words, first + wp.int64(index)) == key
    return found

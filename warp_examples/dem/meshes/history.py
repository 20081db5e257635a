"""Finding a visitor's contacts of the last step, which are kept by their directions."""

import warp as wp

from warp_examples.dem.data.contact_list import ContactList, load_word
from warp_examples.dem.data.history import direction_in_key
from warp_examples.dem.data.meshes import NearParticle

_SAME_CONTACT = 32 * 32  # the squared difference between two keys' directions, at about 30°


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

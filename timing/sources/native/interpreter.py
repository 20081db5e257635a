"""Tells the listener where this Python keeps a thread's stack, so that stacks.c can read it without the GIL.

The offsets differ between versions of Python. They are found by looking in live objects for addresses that are known.
"""

import ctypes
import sys
from collections.abc import Callable
from types import CodeType, FrameType

_WORD = ctypes.sizeof(ctypes.c_void_p)
_POINTER_TAG_BITS = 3
_FUNCTIONS = {
    "thread_state": "PyGILState_GetThisThreadState",
    "locate": "PyCode_Addr2Location",
    "length_of": "PyUnicode_GetLength",
    "character_at": "PyUnicode_ReadChar",
}
_OFFSETS = (
    *("code_type", "type_in_object", "link_in_thread", "frame_in_link"),
    *("code_in_frame", "caller_in_frame", "instruction_in_frame", "file_in_code", "bytecode_in_code"),
)


class Interpreter(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in (*_FUNCTIONS, *_OFFSETS))


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _offset_of(address: int, nbytes: int, is_wanted: Callable[[int], bool]) -> int:
    """The first word that is wanted, among the `nbytes` at `address`. Raises `LookupError` if there is none."""
    return [offset for offset in range(0, nbytes, _WORD) if is_wanted(_word_at(address + offset))][0]  # noqa: RUF015


def _struct_of(frame: FrameType) -> int:
    """Return the address of the interpreter's own struct, which a frame object has after its header and `f_back`."""
    return _word_at(id(frame) + object.__basicsize__ + _WORD)


def _current_frame_link(thread: int) -> tuple[int, int]:
    """Return the offsets from a thread to its frame. Before 3.13 they lead through a struct on the C stack."""
    if sys.version_info < (3, 13):
        return 7 * _WORD, _WORD if sys.version_info < (3, 12) else 0
    words = (ctypes.c_uint64 * 16).from_address(thread)[:]  # No Python function may be called while this is read.
    return words.index(_struct_of(sys._getframe())) * _WORD, -1


def _describe(caller: FrameType) -> Interpreter:
    frame = sys._getframe()
    code, struct, frame_bytes = frame.f_code, _struct_of(frame), 10 * _WORD
    bytecode = id(code) + CodeType.__basicsize__
    bytecode_end = bytecode + len(code.co_code)
    thread_state = ctypes.PYFUNCTYPE(ctypes.c_uint64)((_FUNCTIONS["thread_state"], ctypes.pythonapi))
    link_in_thread, frame_in_link = _current_frame_link(thread_state())
    return Interpreter(
        **{key: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for key, name in _FUNCTIONS.items()},
        code_type=id(CodeType),
        type_in_object=object.__basicsize__ - _WORD,
        link_in_thread=link_in_thread,
        frame_in_link=frame_in_link,
        code_in_frame=_offset_of(struct, frame_bytes, lambda word: word & ~_POINTER_TAG_BITS == id(code)),
        caller_in_frame=_offset_of(struct, frame_bytes, lambda word: word == _struct_of(caller)),
        instruction_in_frame=_offset_of(struct, frame_bytes, lambda word: bytecode <= word < bytecode_end),
        file_in_code=_offset_of(id(code), CodeType.__basicsize__, lambda word: word == id(code.co_filename)),
        bytecode_in_code=CodeType.__basicsize__,
    )


def describe_interpreter() -> Interpreter | None:
    """Return the offsets, or None if the structs are not as expected. Calls are then timed without their lines."""
    if sys.implementation.name != "cpython":
        return None
    try:
        return _describe(sys._getframe())
    except (LookupError, ValueError):
        return None

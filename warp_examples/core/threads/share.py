"""What a kernel needs in order to run on several CPU threads.

Such a kernel has a `Share` as its first argument, and takes its index from `task_of(share, wp.tid())`. A *task* is the
work for one such index. What tasks write must not overlap, unless they use `atomics.py`. A GPU ignores the `Share`.
The kernel may not use tiles on a CPU, where Warp keeps one pointer to their memory for all threads.
"""

import warp as wp


@wp.struct
class Share:
    """One CPU thread's share of a launch. With all fields zero, it is the whole launch."""

    first_task: int
    thread: int  # the thread's number; no two threads that run at once have the same
    # Only the pool reads the fields below.
    threads: int
    argument_bytes: int  # the size of all the kernel's arguments together
    kernel: wp.uint64  # the address of the compiled kernel
    starts: wp.uint64  # the address of the threads' first tasks and the last one's end; 0 leaves them to the pool


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return tid;
#else
    return share.first_task + tid;
#endif
""")
def task_of(share: Share, tid: int) -> int:
    """The index that `wp.tid()` would give if one thread ran the whole launch."""


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return wp::vec3i(task, count, tasks);
#else
    return wp::vec3i((long long)count * task / tasks, (long long)count * (task + 1) / tasks, 1);
#endif
""")
def _items(task: int, tasks: int, count: int) -> wp.vec3i: ...


@wp.func
def items_of(task: int, tasks: int, count: int) -> tuple[int, int, int]:
    """The start, end and step of one task's range, if `count` items are divided among `tasks` tasks.

    A GPU's tasks stride over the items, so that their loads coalesce. A CPU's take consecutive items, so that two cores
    seldom write to one cache line.
    """
    items = _items(task, tasks, count)
    return items[0], items[1], items[2]

"""The native code of the thread pool. Warp's own compiler builds it, so installing needs no other.

A graph replays without Python, so its launches must reach the other threads without Python too. `launch` has the
signature of a compiled CPU kernel, and Warp calls it in that kernel's place. It cuts the tasks into *pieces*, and gives
each thread a *slot* with some of them. The calling thread is thread 0.

A thread takes its own pieces first, whose data is likely to be in its cache, and then any that are left in other slots.
So a launch never waits for a thread that has not started on it, as when the machine is busy or the process has forked.

A thread with nothing to do polls for a fraction of a millisecond, since the next launch usually comes sooner than a
sleeper could wake. It offers its core to other threads meanwhile, and then it sleeps on a lock.
"""

import warp as wp

from warp_examples.core.threads.cores import MOST_THREADS

wp.set_module_options({"enable_backward": False})

PIECES_EACH = 8
"""The pieces in each slot, unless the launch gives the threads' ranges, which are then one piece each."""
MOST_ARGUMENT_BYTES = 32_768  # CUDA's limit
FUNCTIONS = ("reset", "launch", "serve", "close")

_SOURCE = """
    using Acquire = wp::int32 (*)(void* lock, int waits);
    using Release = void (*)(void* lock);
    using Yield = wp::int32 (*)();
    struct Share {  // as in `share.py`
        int first_task, thread, threads, argument_bytes;
        void (*kernel)(wp::launch_bounds_t<1>*, Share*);
        const int* starts;
    };
    struct alignas(128) Slot {
        // The low byte counts the pieces that are left, and the rest is the launch's number of threads. They share a
        // word so that a thread that comes late from one launch cannot join the next if that has fewer threads.
        int offer;
        int is_asleep;
        void* lock;  // It is held at all times, except from a call of `wake` until the thread has woken.
    };
    static struct {
        Slot slots[MOST_THREADS];
        alignas(128) int unfinished_pieces;
        alignas(128) int is_busy;
        // A thread may read these two only while it has a piece.
        const Share* arguments;
        long long tasks;
        alignas(128) int is_closed;
        Acquire acquire;
        Release release;
        Yield yield;
    } pool;

    struct Pool {
        static int load(int& word) { return __atomic_load_n(&word, __ATOMIC_SEQ_CST); }
        static int exchange(int& word, int value) { return __atomic_exchange_n(&word, value, __ATOMIC_SEQ_CST); }
        static int pieces_each(const Share& share) { return share.starts ? 1 : PIECES_EACH; }

        // Thread 0 waits for the end of its launch, and the others wait for work.
        static bool may_go_on(int thread) {
            if (thread == 0)
                return load(pool.unfinished_pieces) == 0;
            return (load(pool.slots[thread].offer) & 255) || load(pool.is_closed);
        }

        static void wait(int thread) {
            const int rounds = 400, polls_in_a_round = 500;
            Slot& slot = pool.slots[thread];
            while (true) {
                for (int round = 0; round < rounds; ++round) {
                    for (int poll = 0; poll < polls_in_a_round; ++poll)
                        if (may_go_on(thread))
                            return;
                    pool.yield();
                }
                exchange(slot.is_asleep, 1);
                // If another thread has lowered the flag, it releases the lock too, and this thread must take that.
                if (!may_go_on(thread) || !exchange(slot.is_asleep, 0))
                    pool.acquire(slot.lock, 1);
            }
        }

        static void wake(int thread) {
            Slot& slot = pool.slots[thread];
            if (load(slot.is_asleep) && exchange(slot.is_asleep, 0))
                pool.release(slot.lock);
        }

        static void run_piece(int thread, int owner, int pieces_left) {
            const Share& whole = *pool.arguments;
            const int pieces = whole.threads * pieces_each(whole);
            const int piece = (owner + 1) * pieces_each(whole) - pieces_left;
            const int first = whole.starts ? whole.starts[piece] : pool.tasks * piece / pieces;
            const int end = whole.starts ? whole.starts[piece + 1] : pool.tasks * (piece + 1) / pieces;
            alignas(64) char arguments[MOST_ARGUMENT_BYTES];
            __builtin_memcpy(arguments, &whole, whole.argument_bytes);
            Share* share = (Share*)arguments;
            share->first_task = first;
            share->thread = thread;
            wp::launch_bounds_t<1> bounds = {{unsigned(end - first)}, size_t(end - first), 1};
            whole.kernel(&bounds, share);
            if (__atomic_sub_fetch(&pool.unfinished_pieces, 1, __ATOMIC_SEQ_CST) == 0)
                wake(0);
        }

        static void take_pieces(int thread) {
            const int threads = load(pool.slots[thread].offer) >> 8;
            for (int turn = 0; turn < threads; ++turn) {
                const int owner = (thread + turn) % threads;
                int& word = pool.slots[owner].offer;
                for (int offer = load(word); (offer & 255) && thread < offer >> 8; offer = load(word))
                    if (__atomic_compare_exchange_n(&word, &offer, offer - 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
                        run_piece(thread, owner, offer & 255);
            }
        }

        static void launch(wp::launch_bounds_t<1>* bounds, Share* share) {
            // The pool is busy if another of the program's threads is running a solver too.
            if (share->threads == 1 || exchange(pool.is_busy, 1))
                return share->kernel(bounds, share);
            pool.arguments = share;
            pool.tasks = bounds->size;
            const auto has_tasks = [=](int thread) {
                return !share->starts || share->starts[thread] < share->starts[thread + 1];
            };
            int pieces = 0;
            for (int thread = 0; thread < share->threads; ++thread)
                pieces += has_tasks(thread) * pieces_each(*share);
            exchange(pool.unfinished_pieces, pieces);
            for (int thread = 0; thread < share->threads; ++thread) {
                exchange(pool.slots[thread].offer, share->threads << 8 | has_tasks(thread) * pieces_each(*share));
                if (has_tasks(thread))
                    wake(thread);
            }
            take_pieces(0);
            wait(0);
            exchange(pool.is_busy, 0);
        }

        // This is the whole life of every thread but thread 0.
        static void serve(int thread) {
            for (wait(thread); !load(pool.is_closed); wait(thread))
                take_pieces(thread);
        }

        static void close() {
            exchange(pool.is_closed, 1);
            for (int thread = 1; thread < MOST_THREADS; ++thread)
                wake(thread);
        }

        // No other thread may be in the pool. The functions are passed in because Warp's code can link to no library.
        static void reset(void* (*new_lock)(), Acquire acquire, Release release, Yield yield) {
            pool.is_busy = pool.is_closed = 0;
            pool.acquire = acquire;
            pool.release = release;
            pool.yield = yield;
            for (Slot& slot : pool.slots) {
                slot = {0, 0, new_lock()};
                acquire(slot.lock, 1);
            }
        }
    };
"""


@wp.func_native(f"""
#ifndef __CUDA_ARCH__
    constexpr int {MOST_THREADS=}, {PIECES_EACH=}, {MOST_ARGUMENT_BYTES=};
    {_SOURCE}
    const wp::uint64 found[] = {{{", ".join(f"(wp::uint64)&Pool::{name}" for name in FUNCTIONS)}}};
    for (int index = 0; index < {len(FUNCTIONS)}; ++index)
        addresses.data[index] = found[index];
#endif
""")
def _write_addresses(addresses: wp.array[wp.uint64]) -> None: ...


@wp.kernel
def find_pool_functions(addresses: wp.array[wp.uint64]) -> None:
    """Write the address of each of `FUNCTIONS`."""
    _write_addresses(addresses)

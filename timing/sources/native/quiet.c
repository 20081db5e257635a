// Makes a call that is unsafe while another thread is inside CUDA.
//
// A thread of the timer's keeps the GIL, so the program's threads stop as they come back from CUDA to Python. That
// thread gives up in the end, because the call may wait for a function in a stream, which may need the GIL.
#include "listener.h"

enum { NOT_YET, CALLER_WAITS, QUIET, OVER };  // These are also in __init__.py.
enum { PATIENCE_NS = 1000000000 };

static void wait_while(const int *state, int value) {
    int64_t deadline = now() + PATIENCE_NS;
    while (__atomic_load_n(state, __ATOMIC_ACQUIRE) == value && now() < deadline) sleep_ms(1);
}

// Python calls this without the GIL.
EXPORTED int64_t timing_call_when_quiet(int64_t (*function)(void), int *state) {
    __atomic_store_n(state, CALLER_WAITS, __ATOMIC_RELEASE);
    wait_while(state, CALLER_WAITS);
    int64_t result = function();
    __atomic_store_n(state, OVER, __ATOMIC_RELEASE);
    return result;
}

// Python calls this with the GIL, on another thread, once the caller is waiting.
EXPORTED void timing_keep_quiet(int *state) {
    sleep_ms(SETTLING_MS);
    int expected = CALLER_WAITS;
    __atomic_compare_exchange_n(state, &expected, QUIET, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    wait_while(state, QUIET);
}

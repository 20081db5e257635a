// Turns CUPTI's callbacks and records on and off. Taking CUPTI is one native call, so that quiet.c can make it.
#include "listener.h"

static const int KINDS[] = {MEMCPY_RECORD, MEMSET_RECORD, KERNEL_RECORD, PEER_RECORD, OVERHEAD_RECORD};
enum { KIND_COUNT = sizeof KINDS / sizeof *KINDS, SERIAL_KERNEL_RECORD = 3 };

CuptiFunctions cupti;
static void *subscriber;

EXPORTED void timing_set_cupti(const CuptiFunctions *functions) { cupti = *functions; }

// CUPTI converts the device's times to whichever of these clocks it was given last.
EXPORTED uint64_t timing_pythons_clock(void) { return now(); }
EXPORTED uint64_t timing_default_clock(void) { return cupti_default_clock(); }

EXPORTED int timing_is_on_pythons_clock(void) {
    int64_t before = now(), reading = 0;
    cupti.read_clock(&reading);
    return before <= reading && reading <= now();
}

static int start_listening(void) {
    int status = 0;
    // CUPTI 12.9 loses the times of the next few kernels when it is given a clock again, even the same one.
    if (!timing_is_on_pythons_clock()) {
        timing_flush(1);  // A thread may hold another profiler's buffer, which was begun on that one's clock.
        status = cupti.set_clock(timing_pythons_clock);
    }
    declines_requests = timing_has_stuck_thread = 0;
    if (!status) status = cupti.register_buffers(timing_on_buffer_requested, timing_on_buffer_completed);
    for (int index = 0; index < KIND_COUNT && !status; index++) status = cupti.enable(KINDS[index]);
    if (!status) status = enable_callbacks(subscriber);
    return status ? status : timing_record_whole_graphs(cupti.is_good_for_graphs);  // This needs the callbacks on.
}

// Returns CUPTI's status. Even after a failure, `timing_unsubscribe` must follow.
EXPORTED int64_t timing_subscribe(void) {
    void *handle = NULL;
    int status = cupti.subscribe(&handle, timing_on_callback, NULL);
    subscriber = status ? NULL : handle;
    return status ? status : start_listening();
}

// Does nothing without a subscription, since CUPTI may then be another profiler's.
EXPORTED void timing_unsubscribe(void) {
    if (!subscriber) return;
    timing_record_whole_graphs(0);
    cupti.enable_all_callbacks(0, subscriber);
    for (int index = 0; index < KIND_COUNT; index++) cupti.disable(KINDS[index]);
    // The flush and the unsubscribing free memory that a thread inside CUPTI still uses. No more threads go in now.
    if (has_heard_other_thread()) sleep_ms(SETTLING_MS);
    // A thread that is inside a call may still request a buffer, which the next profiler would not know.
    declines_requests = cupti.may_decline_requests;
    timing_flush(1);
    cupti.unsubscribe(subscriber);
    subscriber = NULL;
}

// A forked child must leave its parent's subscription alone.
void forget_subscription(void) { subscriber = NULL; }

// Ends the subscription of whoever holds CUPTI, unless that is recording kernels. Returns 1 if it did.
EXPORTED int64_t timing_shut_down_if_idle(void) {
    // CUPTI refuses this kind of record while the kind that profilers use is on.
    if (cupti.enable(SERIAL_KERNEL_RECORD)) return 0;
    cupti.disable(SERIAL_KERNEL_RECORD);
    cupti.finalize();
    return 1;
}

// Takes the device's times from CUPTI's activity records, and joins each to the call that launched its work.
#include "listener.h"

enum { DRIVER_COMPILER = 1, MODULE_LOADING = 4 << 16, FUNCTION_LOADING = 5 << 16, COMMAND_BUFFER_FULL = 6 << 16 };
enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, HOST_TO_ARRAY = 3, ARRAY_TO_HOST = 4, PAGEABLE = 1 };
enum { LARGE_GRAPH = 100 };  // This is `_LARGE_GRAPH` in warp_graphs.py.
enum { FLUSH_PERIOD_NS = 100000000, NAP_MS = 5 };

// These are the first fields of CUPTI's records, which are the same in all of CUPTI 12 and 13.
typedef struct {
    uint32_t kind, launch_settings[3];
    uint64_t start, end, completed;
    uint32_t device, context, stream, sizes[10], correlation;
    int64_t grid;
    const char *name;
} KernelRecord;

typedef struct {
    uint32_t kind;
    uint8_t direction, source_memory, target_memory, flags;  // A fill has its value here.
    uint64_t nbytes, start, end;
    uint32_t device, context, stream, correlation, peers[3], peer_correlation;
} MemoryRecord;

typedef struct {
    uint32_t kind, correlation;
    uint64_t start, end;
    uint32_t device, graph, context, stream;
} GraphRecord;

typedef struct {
    uint32_t kind, cause, object_kind, object[3];
    uint64_t start, end;
    uint32_t correlation;
} OverheadRecord;

// What is kept of one record.
typedef struct {
    int64_t name, stream, start, end, nbytes;  // These five are `Activity` in calls.py.
    uint32_t correlation, kind, cause_or_direction;
    int was_pageable;
} Activity;

static List activities, finished_calls, kernel_rows;
static int64_t flushed_at, calls_dropped, rows_dropped;
// These count from the reset. A launch gets no time if its record was handed over unfinished, or never came.
static int64_t untimed_launches, unfinished_kernels;
EXPORTED int timing_keeps_kernels, timing_has_slowed_graphs;
EXPORTED int64_t timing_complete_until, timing_lost_records;

static int64_t stream_key(uint32_t device, uint32_t stream) { return (int64_t)device << 32 | stream; }

// Returns 0 for a record that says nothing of use.
static int decode(const void *record, Activity *it) {
    uint32_t kind = *(const uint32_t *)record;
    if (kind == KERNEL_RECORD) {
        const KernelRecord *r = record;
        int64_t name = timing_keeps_kernels ? kernel_name(r->name) : 0;
        *it = (Activity){name, stream_key(r->device, r->stream), r->start, r->end, -1, r->correlation, kind};
    } else if (kind == MEMCPY_RECORD || kind == PEER_RECORD) {
        const MemoryRecord *r = record;
        uint32_t correlation = kind == PEER_RECORD ? r->peer_correlation : r->correlation;
        // A copy's name is its direction, made negative.
        *it = (Activity){-(int64_t)r->direction, stream_key(r->device, r->stream), r->start, r->end, r->nbytes,
                         correlation, kind, r->direction, r->source_memory == PAGEABLE || r->target_memory == PAGEABLE};
    } else if (kind == MEMSET_RECORD) {
        const MemoryRecord *r = record;
        int64_t name = timing_keeps_kernels ? kernel_name("memset") : 0;
        *it = (Activity){name, stream_key(r->device, r->stream), r->start, r->end, -1, r->correlation, kind};
    } else if (kind == GRAPH_RECORD) {
        const GraphRecord *r = record;
        int64_t name = timing_keeps_kernels ? kernel_name("graph") : 0;
        *it = (Activity){name, stream_key(r->device, r->stream), r->start, r->end, -1, r->correlation, kind};
    } else if (kind == OVERHEAD_RECORD) {
        const OverheadRecord *r = record;
        *it = (Activity){0, 0, r->start, r->end, -1, r->correlation, kind, r->cause};
        return r->cause == COMMAND_BUFFER_FULL || r->cause == DRIVER_COMPILER || r->cause == MODULE_LOADING ||
               r->cause == FUNCTION_LOADING;
    } else {
        return 0;
    }
    return 1;
}

EXPORTED void timing_on_buffer_completed(void *context, uint32_t stream, uint8_t *bytes, size_t size, size_t used) {
    List found = {0}, rows = {0};
    int64_t lost = 0, unfinished = 0;
    Activity it;
    for (void *record = NULL; used && !cupti.next_record(bytes, used, &record);) {
        if (!decode(record, &it)) continue;
        if (!it.start || it.end < it.start) {  // A forced flush hands over work that has not finished.
            it.start = 0;
            it.end = now();  // The record must not look stale before its call has returned.
            if (it.correlation && it.kind != OVERHEAD_RECORD) append(&found, &it, sizeof it);
            lost += it.kind != OVERHEAD_RECORD;
            unfinished += it.kind == KERNEL_RECORD || it.kind == MEMSET_RECORD;
        } else {
            if (it.correlation) append(&found, &it, sizeof it);  // The body of a conditional node has none.
            if (timing_keeps_kernels && it.kind != OVERHEAD_RECORD) append(&rows, &it, 5 * sizeof(int64_t));
        }
    }
    lock(&lists_lock);
    if (found.size) append(&activities, found.bytes, found.size);
    if (rows.size) append(&kernel_rows, rows.bytes, rows.size);
    timing_lost_records += lost;
    unfinished_kernels += unfinished;
    close_buffer(bytes);
    unlock(&lists_lock);
    free(found.bytes);
    free(rows.bytes);
}

static int by_correlation(const void *one, const void *other) {
    uint32_t a = ((const Activity *)one)->correlation, b = ((const Activity *)other)->correlation;
    return (a > b) - (a < b);
}

static void add_to_call(HeardCall *heard, const Activity *it) {
    Call *call = &heard->call;
    if (it->kind == OVERHEAD_RECORD) {
        int64_t *total = it->cause_or_direction == COMMAND_BUFFER_FULL ? &call->blocked : &call->compiling;
        *total += it->end - it->start;
        return;
    }
    // The other records of such a call would understate its work, and CUPTI 12.9 can give them false times.
    heard->has_untimed_part |= !it->start;
    if (heard->has_untimed_part) {
        call->work_start = call->work_end = 0;
        return;
    }
    if (call->kind == GRAPH && ++heard->records >= LARGE_GRAPH) timing_has_slowed_graphs = 1;
    if (!call->work_end) {
        call->stream = it->stream;
        call->work_start = it->start;
        call->nbytes = 0;
    }
    if (it->start < call->work_start) call->work_start = it->start;
    if (it->end > call->work_end) call->work_end = it->end;
    if (call->kind != GRAPH && it->nbytes > 0) {
        call->nbytes += it->nbytes;
        heard->direction = it->cause_or_direction;
        heard->was_pageable |= it->was_pageable;
    }
}

// Gives each activity to its call. One whose call has not returned yet is kept, unless it is older than `stale`.
static void join_activities(int64_t stale) {
    Activity *all = ITEMS(activities, Activity);
    size_t count = COUNT(activities, Activity), kept = 0;
    if (!count) return;
    qsort(all, count, sizeof(Activity), by_correlation);
    HeardCall *calls = ITEMS(heard_calls, HeardCall);
    for (size_t index = 0; index < COUNT(heard_calls, HeardCall); index++) {
        size_t low = 0, high = count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (all[middle].correlation < calls[index].correlation) low = middle + 1;
            else high = middle;
        }
        for (; low < count && all[low].correlation == calls[index].correlation; low++) {
            int takes_work = calls[index].expects_work || calls[index].call.kind == ORDERING;
            if (all[low].kind == OVERHEAD_RECORD || (all[low].kind && takes_work))
                add_to_call(&calls[index], &all[low]);
            all[low].kind = 0;
        }
    }
    for (size_t index = 0; index < count; index++)
        if (all[index].kind && all[index].end > stale) all[kept++] = all[index];
    activities.size = kept * sizeof(Activity);
}

static int64_t final_kind(const HeardCall *heard) {
    const Call *call = &heard->call;
    int is_copy = call->kind == BLOCKING_COPY || call->kind == QUEUED_COPY;
    // A copy from the host to the host leaves no record.
    if (heard->expects_work && !call->work_end) return is_copy ? MAY_WAIT : LOST;
    if (!is_copy) return call->kind;
    int keeps_host = call->kind == BLOCKING_COPY || heard->was_pageable;
    if (heard->direction == HOST_TO_DEVICE || heard->direction == HOST_TO_ARRAY)
        return keeps_host ? UPLOAD : QUEUED_UPLOAD;
    if (heard->direction == DEVICE_TO_HOST || heard->direction == ARRAY_TO_HOST)
        return keeps_host ? READBACK : QUEUED_READBACK;
    return LAUNCH;
}

// Moves the calls that can gain no more records to `finished_calls`.
//
// CUPTI reserves a call's records while the call is made. So a call has all that it will get if it returned before the
// last flush began, and before any buffer that is still open was requested.
static void finish_calls(int is_last) {
    int64_t settled = is_last || flushed_at < oldest_open_buffer() ? flushed_at : oldest_open_buffer();
    join_activities(settled - 2000000000LL);
    HeardCall *calls = ITEMS(heard_calls, HeardCall);
    size_t count = COUNT(heard_calls, HeardCall), index = 0;
    for (; index < count && calls[index].call.end < flushed_at; index++) {
        Call call = calls[index].call;
        int may_gain_work = calls[index].has_many_records || (calls[index].expects_work && !call.work_end);
        int may_gain_cause = call.kind != WAIT && call.end - call.start > SLOW_CALL_NS;
        if ((may_gain_work || may_gain_cause) && call.end >= settled) break;
        // After torch.profiler has run beside a thread that was launching, CUPTI may record no more of its kernels.
        untimed_launches += call.kind == LAUNCH && !call.work_end;
        if (untimed_launches > unfinished_kernels) timing_has_stuck_thread = 1;
        call.kind = final_kind(&calls[index]);
        // The records of a graph that events time show its start, but may lack its end.
        if (call.kind == ORDERING) call.work_end = call.nbytes = 0;
        if (call.kind == POLL && !calls[index].was_repeated) continue;  // A single poll is no wait.
        append(&finished_calls, &call, sizeof call);
    }
    int64_t complete = index < count && calls[index].call.end < flushed_at ? calls[index].call.end - 1 : flushed_at - 1;
    if (complete > timing_complete_until) timing_complete_until = complete;
    drop_first(&heard_calls, index * sizeof(HeardCall));
}

// Has CUPTI hand over the work that has finished. With `is_last`, it hands over all that it has, and no call is kept.
EXPORTED void timing_flush(int is_last) {
    int64_t start = now();
    is_own_call++;
    cupti.flush(is_last);
    is_own_call--;
    lock(&lists_lock);
    if (start > flushed_at) flushed_at = is_last ? now() : start;
    finish_calls(is_last);
    unlock(&lists_lock);
}

// Forces a flush, if every stream is still idle. Only `timing_call_when_quiet` may call this, since a forced flush can
// crash a thread that is launching.
EXPORTED int64_t timing_force_flush(void) {
    if (timing_streams_finish(0, (const int64_t[]){0}, 0)) timing_flush(1);
    return 0;
}

// A flush takes a third of a millisecond, so a thread of the timer's own spends its life in this function.
EXPORTED void timing_keep_flushing(const volatile int *is_over) {
    for (int64_t last_look = now(); !*is_over; sleep_ms(NAP_MS)) {
        if (now() - last_look < FLUSH_PERIOD_NS) continue;
        last_look = now();
        lock(&lists_lock);
        int is_quiet = !heard_calls.size && oldest_open_buffer() == NEVER;
        if (is_quiet) timing_complete_until = now() - 1;
        unlock(&lists_lock);
        if (!is_quiet) timing_flush(0);
    }
}

// Drops the bytes before `position`, and returns the size of the rest, which it copies if there is room. Asking twice
// for one position gives the same bytes, so Python loses nothing if it is interrupted.
int64_t read_list(List *list, int64_t *dropped, int64_t position, char *target, int64_t room) {
    lock(&lists_lock);
    drop_first(list, position - *dropped);
    *dropped = position;
    int64_t size = list->size;
    if (size && size <= room) memcpy(target, list->bytes, size);
    unlock(&lists_lock);
    return size;
}

EXPORTED int64_t timing_read_calls(int64_t position, char *target, int64_t room) {
    return read_list(&finished_calls, &calls_dropped, position, target, room);
}

EXPORTED int64_t timing_read_kernels(int64_t position, char *target, int64_t room) {
    return read_list(&kernel_rows, &rows_dropped, position, target, room);
}

void reset_activity(void) { activities.size = untimed_launches = unfinished_kernels = 0; }

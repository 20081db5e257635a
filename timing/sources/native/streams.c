// Remembers which streams each thread launches on, so that sync mode waits for those and for no others.
//
// The functions that call the driver are Python's to call, and never run in a callback.
#include "listener.h"

enum { MOST_STREAMS = 256, MOST_CAPTURES = 64, PER_THREAD_STREAM = 2 };
enum { RELAXED_CAPTURE = 2, EVENT_WITHOUT_TIMING = 2 };

typedef struct {
    int64_t thread, last_launch;
    void *context, *stream;
    int is_destroyed;
} UsedStream;

// This is `DriverFunctions` in __init__.py.
typedef struct {
    int (*push_context)(void *), (*pop_context)(void **), (*exchange_capture_mode)(int *);
    int (*is_capturing)(void *, int *), (*query_stream)(void *);
    int (*create_event)(void **, unsigned), (*record_event)(void *, void *);
} DriverFunctions;

// An event behind the work in a stream. There is none where the stream cannot be reached.
typedef struct {
    void *context, *event;
} Marker;

static DriverFunctions driver;
static UsedStream used[MOST_STREAMS];
static int used_count;
static struct {
    void *stream;
    int64_t thread;
} capturing[MOST_CAPTURES];
EXPORTED int timing_captures;
// While this is held, no stream is destroyed and no capture begins, so the streams in `used` are safe to touch.
static Lock streams_lock = UNLOCKED;

EXPORTED void timing_set_driver(const DriverFunctions *functions) { driver = *functions; }

void note_launch(void *context, void *stream, int64_t time) {
    int64_t thread = this_thread();
    lock(&lists_lock);
    int index = 0, oldest = 0;
    for (; index < used_count; index++) {
        if (used[index].thread == thread && used[index].stream == stream && used[index].context == context) break;
        if (used[index].last_launch < used[oldest].last_launch) oldest = index;
    }
    if (index == MOST_STREAMS) index = oldest;
    else if (index == used_count) used_count++;
    used[index] = (UsedStream){thread, time, context, stream, 0};
    unlock(&lists_lock);
}

void note_capture(void *stream, int is_going) {
    lock(&streams_lock);
    int index = 0;
    for (; index < timing_captures; index++)  // Each thread's default stream has the same handle.
        if (capturing[index].stream == stream)
            if (stream != (void *)PER_THREAD_STREAM || capturing[index].thread == this_thread()) break;
    if (is_going && index == timing_captures && index < MOST_CAPTURES) {
        capturing[index].stream = stream;
        capturing[timing_captures++].thread = this_thread();
    }
    if (!is_going && index < timing_captures) capturing[index] = capturing[--timing_captures];
    unlock(&streams_lock);
}

void forget_stream(void *stream) {
    lock(&streams_lock);
    lock(&lists_lock);
    for (int index = 0; index < used_count; index++) used[index].is_destroyed |= used[index].stream == stream;
    unlock(&lists_lock);
    unlock(&streams_lock);
}

void forget_context(void *context) {
    lock(&streams_lock);
    lock(&lists_lock);
    for (int index = used_count - 1; index >= 0; index--)
        if (used[index].context == context) used[index] = used[--used_count];
    unlock(&lists_lock);
    unlock(&streams_lock);
}

void reset_streams(void) {
    streams_lock = (Lock)UNLOCKED;
    used_count = timing_captures = 0;
}

// Copies each stream that is being captured and the thread that began that, and returns their number.
EXPORTED int timing_capturing_streams(void *target) {
    int count = timing_captures;
    memcpy(target, capturing, count * sizeof *capturing);
    return count;
}

// While CUPTI is not listening, streams can be destroyed and captures can end unheard.
EXPORTED void timing_forget_streams(void) {
    lock(&streams_lock);
    lock(&lists_lock);
    used_count = timing_captures = 0;
    unlock(&lists_lock);
    unlock(&streams_lock);
}

// Finds the streams that were launched on from `since` on, by any thread but the `others`, whose list ends with 0.
static int select_streams(int64_t since, const int64_t *others, UsedStream *selected) {
    int count = 0;
    lock(&lists_lock);
    for (int index = 0; index < used_count; index++) {
        const int64_t *other = others;
        while (*other && *other != used[index].thread) other++;
        if (used[index].last_launch >= since && !*other) selected[count++] = used[index];
    }
    unlock(&lists_lock);
    return count;
}

static int is_reachable(const UsedStream *it) {
    return !it->is_destroyed && (it->stream != (void *)PER_THREAD_STREAM || it->thread == this_thread());
}

// Asks whether the stream is finished, or with a `marker` puts an event in it. A stream that is being captured counts
// as finished, since touching it would spoil the capture. Returns the driver's status.
static int touch(const UsedStream *it, Marker *marker) {
    int mode = RELAXED_CAPTURE, is_capturing = 0, status = driver.push_context(it->context);
    if (status) return status;
    void *context;
    is_own_call++;
    driver.exchange_capture_mode(&mode);
    if (timing_captures && (driver.is_capturing(it->stream, &is_capturing) || is_capturing)) {
        if (marker) marker->context = NULL;
    } else if (!marker) {
        status = driver.query_stream(it->stream);
    } else if (!(status = driver.create_event(&marker->event, EVENT_WITHOUT_TIMING))) {
        status = driver.record_event(marker->event, it->stream);
    }
    driver.exchange_capture_mode(&mode);
    is_own_call--;
    driver.pop_context(&context);
    return status;
}

int has_other_thread_launched(void) {
    UsedStream selected[MOST_STREAMS];
    return select_streams(0, (const int64_t[]){this_thread(), 0}, selected) > 0;
}

EXPORTED int timing_count_streams(int64_t since, const int64_t *others) {
    UsedStream selected[MOST_STREAMS];
    return select_streams(since, others, selected);
}

// Returns 1 if those streams all finish within `patience` [ns]. It never waits for a lock, so it may keep the GIL.
EXPORTED int timing_streams_finish(int64_t since, const int64_t *others, int64_t patience) {
    if (!try_lock(&streams_lock)) return 0;
    UsedStream selected[MOST_STREAMS];
    int left = select_streams(since, others, selected), status = 0;
    int64_t deadline = now() + patience;
    while (left && is_reachable(&selected[left - 1]) && (!status || (status == NOT_READY && now() < deadline)))
        if (!(status = touch(&selected[left - 1], NULL))) left--;
    unlock(&streams_lock);
    return !left;
}

// Puts a marker behind the work in each of those streams. Returns their number, or the driver's status made negative.
EXPORTED int timing_mark_streams(int64_t since, const int64_t *others, Marker *markers) {
    UsedStream selected[MOST_STREAMS];
    lock(&streams_lock);
    int count = select_streams(since, others, selected), status = 0;
    for (int index = 0; index < count && !status; index++) {
        markers[index] = (Marker){selected[index].context, NULL};
        if (is_reachable(&selected[index])) status = touch(&selected[index], &markers[index]);
    }
    unlock(&streams_lock);
    return status ? -status : count;
}

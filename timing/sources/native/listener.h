// The code that runs inside CUPTI's callbacks, and so inside the CUDA driver.
//
// A callback runs no Python, takes no lock of Python's and makes no driver call. It only adds to lists, which Python
// takes later. The functions that Python calls begin with `timing_`, and __init__.py declares them.
#pragma once
#include "system.h"

// These are the values of `Kind` in calls.py.
enum {
    LAUNCH, GRAPH, UPLOAD, READBACK, QUEUED_UPLOAD, QUEUED_READBACK, WAIT, POLL, ALLOCATE, FREE, MAY_WAIT, COMPILE,
    STOPWATCH, ORDERING, LOST,
    // These are the values of `Special` in driver_calls.py. No such call reaches Python under its own kind.
    BLOCKING_COPY = 32, QUEUED_COPY, HOST_FUNCTION, BEGIN_CAPTURE, END_CAPTURE, DESTROY_STREAM,
    BUILD_GRAPH, UPLOAD_GRAPH, DESTROY_GRAPH, ADD_CONDITION,
};

enum { NOT_READY = 600 };  // This is the driver's answer to a query while the device is still at work.

// A call that takes longer than this may have met a full queue, or loaded a kernel.
enum { SLOW_CALL_NS = 30000 };

// A thread that is inside CUPTI is given this long to leave it, since the system may have set that thread aside.
enum { SETTLING_MS = 20 };

// One of the program's driver calls, with the device work that it launched. This is `Call` in calls.py.
typedef struct {
    int64_t kind, thread, start, end, site, nbytes, stream, work_start, work_end, blocked, compiling, unsure;
} Call;

// A call whose activity records may still be to come.
typedef struct {
    Call call;
    uint32_t correlation;
    int expects_work, has_many_records, was_pageable, direction, was_repeated, records, has_untimed_part;
} HeardCall;

// These are the kinds of CUPTI's activity records.
enum {
    MEMCPY_RECORD = 1, MEMSET_RECORD = 2, KERNEL_RECORD = 10, OVERHEAD_RECORD = 17, PEER_RECORD = 22, GRAPH_RECORD = 51,
};

// This is `CuptiFunctions` in __init__.py.
typedef struct {
    int (*subscribe)(void **subscriber, void *on_callback, void *unused), (*unsubscribe)(void *subscriber);
    int (*enable_callback)(uint32_t is_on, void *subscriber, int domain, uint32_t id);
    int (*enable_all_callbacks)(uint32_t is_on, void *subscriber);
    int (*read_clock)(int64_t *reading), (*set_clock)(void *clock);
    int (*register_buffers)(void *on_request, void *on_completion), (*enable)(int kind), (*disable)(int kind);
    int (*next_record)(uint8_t *buffer, size_t size, void **record), (*flush)(uint32_t flags), (*finalize)(void);
    int64_t is_good_for_graphs, may_decline_requests;
} CuptiFunctions;
extern CuptiFunctions cupti;

// Guards every list. Nothing that can block is done under it.
extern Lock lists_lock;
extern List heard_calls;

// callbacks.c
extern _Thread_local int is_own_call;
extern EXPORTED int timing_has_stuck_thread;
EXPORTED void timing_on_callback(void *unused, int domain, uint32_t id, const void *information);
int enable_callbacks(void *subscriber);
int has_heard_other_thread(void);

// subscription.c
void forget_subscription(void);

// stacks.c
int64_t python_stack(void);
int64_t kernel_name(const char *name);

// streams.c
void note_launch(void *context, void *stream, int64_t time);
int has_other_thread_launched(void);
EXPORTED int timing_streams_finish(int64_t since, const int64_t *others, int64_t patience);
void note_capture(void *stream, int is_going);
void forget_stream(void *stream);
void forget_context(void *context);
void reset_streams(void);

// graphs.c
// These are the ways to time a launch. CUPTI traces the kernels of a graph that is between events, unless it is paused.
enum { AS_A_WHOLE, BY_ITS_KERNELS, BY_EVENTS, BY_EVENTS_UNTRACED, NOT_AT_ALL };
void note_graph(void *handle, int has_conditions);
void forget_graph(void *handle);
EXPORTED int timing_record_whole_graphs(int is_wanted);
EXPORTED int timing_prepare_for_graph(void *handle);
void pause_tracing(int is_wanted);
void reset_graphs(void);

// buffers.c
#define NEVER INT64_MAX
extern int declines_requests;
EXPORTED void timing_on_buffer_requested(uint8_t **bytes, size_t *size, size_t *most_records);
// These three need the lists' lock.
void close_buffer(uint8_t *bytes);
int64_t oldest_open_buffer(void);
void forget_open_buffers(void);

// activity.c
extern EXPORTED int timing_keeps_kernels, timing_has_slowed_graphs;
EXPORTED void timing_on_buffer_completed(void *context, uint32_t stream, uint8_t *bytes, size_t size, size_t used);
EXPORTED void timing_flush(int is_last);
void reset_activity(void);
int64_t read_list(List *list, int64_t *dropped, int64_t position, char *target, int64_t room);

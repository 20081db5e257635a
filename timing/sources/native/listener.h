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

// One of the program's driver calls, with the device work that it launched. This is `Call` in calls.py.
typedef struct {
    int64_t kind, thread, start, end, site, nbytes, stream, work_start, work_end, blocked, compiling, unsure;
} Call;

// A call whose activity records may still be to come.
typedef struct {
    Call call;
    uint32_t correlation;
    int expects_work, has_many_records, was_pageable, direction, was_repeated, records;
} HeardCall;

// These are the kinds of CUPTI's activity records.
enum {
    MEMCPY_RECORD = 1, MEMSET_RECORD = 2, KERNEL_RECORD = 10, OVERHEAD_RECORD = 17, PEER_RECORD = 22, GRAPH_RECORD = 51,
};

// This is `CuptiFunctions` in __init__.py.
typedef struct {
    int (*next_record)(uint8_t *buffer, size_t size, void **record), (*flush)(uint32_t flags);
    int (*enable)(int kind), (*disable)(int kind), (*set_clock)(void *clock);
    int64_t has_overhead_correlations, can_pause;
} CuptiFunctions;
extern CuptiFunctions cupti;

// Guards every list. Nothing that can block is done under it.
extern Lock lists_lock;
extern List heard_calls;

// callbacks.c
extern _Thread_local int is_own_call;

// stacks.c
int64_t python_stack(void);
int64_t kernel_name(const char *name);

// streams.c
void note_launch(void *context, void *stream, int64_t time);
int has_other_thread_launched(void);
void note_capture(void *stream, int is_going);
void forget_stream(void *stream);
void forget_context(void *context);
void reset_streams(void);

// graphs.c
// These are the ways to time a launch. CUPTI traces the kernels of a graph that is between events, unless it is paused.
enum { AS_A_WHOLE, BY_ITS_KERNELS, BY_EVENTS, BY_EVENTS_UNTRACED, NOT_AT_ALL };
void note_graph(void *handle, int has_conditions);
void forget_graph(void *handle);
EXPORTED int timing_prepare_for_graph(void *handle);
void pause_tracing(int is_wanted);
void reset_graphs(void);

// buffers.c. Each of these needs the lists' lock.
#define NEVER INT64_MAX
void close_buffer(uint8_t *bytes);
int64_t oldest_open_buffer(void);
void forget_open_buffers(void);

// activity.c
extern EXPORTED int timing_keeps_kernels, timing_has_slowed_graphs;
void reset_activity(void);
int64_t read_list(List *list, int64_t *dropped, int64_t position, char *target, int64_t room);

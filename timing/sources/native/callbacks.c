// Notes each of the program's driver calls as it returns.
#include "listener.h"

enum { DRIVER_DOMAIN = 1, RESOURCE_DOMAIN = 3 };
enum { CONTEXT_DESTROY_STARTING = 2, GRAPH_NODE_CREATED = 13 };
enum { MOST_CALLBACK_IDS = 4096, NO_ARGUMENT = -1, IN_LAUNCH_CONFIG = -2, CONFIG_STREAM_WORD = 4 };
enum { TIGHT_POLLING_NS = 200000, RECENT_CALLS = 16, SEVERAL_THREADS = -1 };

// This is the start of CUpti_CallbackData.
typedef struct {
    int has_returned;
    const char *function_name;
    const uint64_t *arguments;
    const int *status;
    const char *symbol_name;
    void *context;
    uint32_t context_id;
    uint64_t *kept_until_return;
    uint32_t correlation;
} CallbackData;

// How to read one driver function's arguments, which are taken as 8-byte words.
typedef struct {
    int kind, stream_word, size_word, default_stream, is_heard;
} Rule;

static Rule rules[MOST_CALLBACK_IDS];
Lock lists_lock = UNLOCKED;
List heard_calls;
_Thread_local int is_own_call;
static _Thread_local int made_graph_node, made_condition, last_poll_failed, graph_timing;
static uint32_t resets;  // CUPTI may number its calls afresh in each subscription, and each begins with a reset.
static int64_t only_thread;  // This is the thread that made every call since the reset, `SEVERAL_THREADS`, or 0.

EXPORTED int timing_has_host_functions, timing_has_stuck_thread;

EXPORTED void timing_set_rule(int id, int kind, int stream_word, int size_word, int default_stream) {
    if (id < MOST_CALLBACK_IDS) rules[id] = (Rule){kind, stream_word, size_word, default_stream, 1};
}

// Asks CUPTI for the callbacks that `timing_on_callback` handles, and returns its status.
int enable_callbacks(void *subscriber) {
    int status = cupti.enable_callback(1, subscriber, RESOURCE_DOMAIN, CONTEXT_DESTROY_STARTING);
    if (!status) status = cupti.enable_callback(1, subscriber, RESOURCE_DOMAIN, GRAPH_NODE_CREATED);
    for (int id = 0; id < MOST_CALLBACK_IDS && !status; id++)
        if (rules[id].is_heard) status = cupti.enable_callback(1, subscriber, DRIVER_DOMAIN, id);
    return status;
}

static void *stream_of(const Rule *rule, const uint64_t *arguments) {
    uint64_t stream = 0;
    if (rule->stream_word == IN_LAUNCH_CONFIG) stream = ((const uint64_t *)arguments[0])[CONFIG_STREAM_WORD];
    else if (rule->stream_word != NO_ARGUMENT) stream = arguments[rule->stream_word];
    return (void *)(stream ? stream : (uint64_t)rule->default_stream);
}

// A loop that asks again and again whether the device has finished becomes one wait. This needs the lists' lock.
static int extends_polling(const Call *poll) {
    HeardCall *calls = ITEMS(heard_calls, HeardCall);
    size_t count = COUNT(heard_calls, HeardCall);
    for (size_t back = 1; back <= count && back <= RECENT_CALLS; back++) {
        HeardCall last = calls[count - back];
        if (last.call.thread != poll->thread) continue;
        if (last.call.kind != POLL || last.call.site != poll->site) return 0;
        if (poll->start - last.call.end > TIGHT_POLLING_NS) return 0;
        last.call.end = poll->end;
        memmove(&calls[count - back], &calls[count - back + 1], (back - 1) * sizeof(HeardCall));
        last.was_repeated = 1;
        calls[count - 1] = last;
        return 1;
    }
    return 0;
}

// CUPTI can get stuck on one correlation for all of a thread's calls, when torch.profiler starts or stops while that
// thread is in the CUDA runtime. Call this once for each launch.
static int repeats_correlation(uint32_t correlation) {
    static _Thread_local uint32_t last_correlation, last_resets;
    int is_repeated = correlation == last_correlation && resets == last_resets;
    last_correlation = correlation;
    last_resets = resets;
    return is_repeated;
}

static HeardCall as_lost(const HeardCall *launch) {
    const Call *call = &launch->call;
    return (HeardCall){{LOST, call->thread, call->start, call->end, call->site}, launch->correlation};
}

// The records of launches with one correlation cannot be told apart, so the work of each is lost. That includes the
// first of them, if it still waits for its records. This needs the lists' lock.
static void lose_work(HeardCall *launch) {
    HeardCall *calls = ITEMS(heard_calls, HeardCall);
    for (size_t index = COUNT(heard_calls, HeardCall); index--;) {
        HeardCall *earlier = &calls[index];
        if (earlier->correlation != launch->correlation) continue;
        if (earlier->expects_work) *earlier = as_lost(earlier);
        if (earlier->call.kind == LOST) break;
    }
    *launch = as_lost(launch);
    timing_has_stuck_thread = 1;
}

static void add_call(HeardCall *heard, int follows_failed_poll) {
    lock(&lists_lock);
    if (heard->expects_work && repeats_correlation(heard->correlation)) lose_work(heard);
    heard->call.end = now();  // It is read under the lock, so that the list is in the order of returns.
    if (!(follows_failed_poll && extends_polling(&heard->call))) append(&heard_calls, heard, sizeof *heard);
    unlock(&lists_lock);
}

// Returns 0 for a call that Python need not hear of.
static int is_worth_keeping(int kind, const CallbackData *data, const Call *call) {
    if (kind == POLL) return last_poll_failed || *data->status == NOT_READY;
    if (*data->status || (made_graph_node && kind != BUILD_GRAPH)) return 0;
    if (kind == ORDERING || kind == COMPILE) return now() - call->start > SLOW_CALL_NS;
    return kind != BEGIN_CAPTURE && kind != END_CAPTURE && kind != DESTROY_STREAM && kind != ADD_CONDITION;
}

static int launches_work(int kind) {
    return kind == LAUNCH || kind == GRAPH || kind == BLOCKING_COPY || kind == QUEUED_COPY || kind == HOST_FUNCTION;
}

static int reported_kind(int kind) {
    if (kind == BUILD_GRAPH || kind == UPLOAD_GRAPH) return COMPILE;
    if (kind == DESTROY_GRAPH) return MAY_WAIT;
    int is_between_events = kind == GRAPH && (graph_timing == BY_EVENTS || graph_timing == BY_EVENTS_UNTRACED);
    if (kind == HOST_FUNCTION || is_between_events) return ORDERING;
    return kind == GRAPH && graph_timing == NOT_AT_ALL ? LOST : kind;
}

static void on_return(const Rule *rule, const CallbackData *data) {
    int kind = rule->kind, status = *data->status, follows_failed_poll = kind == POLL && last_poll_failed;
    HeardCall heard = {{reported_kind(kind), this_thread(), (int64_t)*data->kept_until_return}, data->correlation};
    int is_kept = is_worth_keeping(kind, data, &heard.call);
    if (kind == GRAPH) pause_tracing(0);
    if (kind == POLL) last_poll_failed = status == NOT_READY;
    // An end that fails has usually ended the capture all the same.
    if (kind == END_CAPTURE || (kind == BEGIN_CAPTURE && status)) note_capture(stream_of(rule, data->arguments), 0);
    if (!is_kept) return;
    if (rule->size_word != NO_ARGUMENT && !(heard.call.nbytes = data->arguments[rule->size_word])) return;
    if (kind == GRAPH && graph_timing == BY_EVENTS) timing_has_slowed_graphs = 1;
    if (kind == BUILD_GRAPH) {
        note_graph(*(void **)data->arguments[0], made_condition);
        made_condition = 0;
    }
    if (launches_work(kind)) {
        note_launch(data->context, stream_of(rule, data->arguments), now());
        heard.expects_work = heard.call.kind != ORDERING && heard.call.kind != LOST;
        heard.has_many_records = kind == GRAPH && graph_timing != AS_A_WHOLE;
    }
    if (heard.call.kind != LAUNCH && heard.call.kind != ORDERING) heard.call.site = python_stack();
    add_call(&heard, follows_failed_poll);
}

int has_heard_other_thread(void) {
    int64_t thread = __atomic_load_n(&only_thread, __ATOMIC_RELAXED);
    return thread && thread != this_thread();
}

static void note_thread(void) {
    int64_t known = __atomic_load_n(&only_thread, __ATOMIC_RELAXED), thread = this_thread();
    if (known == thread || known == SEVERAL_THREADS) return;
    int is_first = !known && __sync_bool_compare_and_swap(&only_thread, 0, thread);
    if (!is_first) __atomic_store_n(&only_thread, SEVERAL_THREADS, __ATOMIC_RELAXED);
}

static void on_entry(const Rule *rule, const CallbackData *data) {
    int kind = rule->kind;
    note_thread();
    if (kind == BEGIN_CAPTURE) note_capture(stream_of(rule, data->arguments), 1);
    if (kind == DESTROY_STREAM) forget_stream(stream_of(rule, data->arguments));
    if (kind == HOST_FUNCTION) timing_has_host_functions = 1;
    if (kind == ADD_CONDITION) made_condition = 1;
    if (kind == DESTROY_GRAPH) forget_graph((void *)data->arguments[0]);
    if (kind == GRAPH || kind == UPLOAD_GRAPH) graph_timing = timing_prepare_for_graph((void *)data->arguments[0]);
    // Another thread's launch ends a pause early, so that its work is not lost.
    if (launches_work(kind)) pause_tracing(kind == GRAPH && graph_timing == BY_EVENTS_UNTRACED);
    made_graph_node = 0;
    *data->kept_until_return = now();
}

// CUPTI calls this before and after each driver call that has a rule, and when certain resources come or go.
EXPORTED void timing_on_callback(void *unused, int domain, uint32_t id, const void *information) {
    if (domain == RESOURCE_DOMAIN) {
        if (id == GRAPH_NODE_CREATED) made_graph_node = 1;  // The call in progress is captured, and does not run.
        if (id == CONTEXT_DESTROY_STARTING) forget_context(*(void *const *)information);
    } else if (domain == DRIVER_DOMAIN && id < MOST_CALLBACK_IDS && !is_own_call) {
        const CallbackData *data = information;
        if (!data->has_returned) on_entry(&rules[id], data);
        else if (*data->kept_until_return) on_return(&rules[id], data);
    }
}

// Makes one of the timer's own driver calls, which the callbacks ignore. No signal can come between the three steps.
typedef int (*AnyFunction)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                           uint64_t, uint64_t);
EXPORTED int timing_call_unheard(AnyFunction function, const uint64_t *a) {
    is_own_call++;
    int status = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10]);
    is_own_call--;
    return status;
}

// Makes a call that queues work, waits for its stream, and reads the clock. No wait for the GIL comes between the steps.
EXPORTED int timing_call_and_wait(AnyFunction function, const uint64_t *arguments, int (*wait)(void *), void *stream,
                                  int64_t *finished_at) {
    int status = timing_call_unheard(function, arguments);
    is_own_call++;
    if (!status) status = wait(stream);
    *finished_at = now();
    is_own_call--;
    return status;
}

// Forgets all that has been heard. In a forked child, a thread that no longer exists may also hold a lock.
EXPORTED void timing_reset(int is_forked_child) {
    if (is_forked_child) {
        lists_lock = (Lock)UNLOCKED;
        reset_streams();
        reset_graphs();
        forget_subscription();
    }
    lock(&lists_lock);
    heard_calls.size = only_thread = 0;
    resets++;
    reset_activity();
    forget_open_buffers();
    unlock(&lists_lock);
}

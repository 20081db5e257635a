// Decides how CUPTI records each launch of a graph.
//
// Recording each kernel of a graph slows the graph down, and recording it as a whole does not. But CUPTI then crashes
// on a graph whose first launch it did not record in that way. So whole graphs are recorded only until the program
// launches a graph that was built before the recording began. From then on, a graph that is between events is not
// recorded at all, where that loses no other work.
#include "listener.h"

typedef struct {
    void *handle;
    int may_be_whole, has_conditions, is_timed_by_events;
} Graph;

static List graphs;
static Lock graphs_lock = UNLOCKED;
static int records_whole_graphs, is_paused;
EXPORTED int timing_older_graphs;

// This needs the lock.
static Graph *find(void *handle) {
    for (size_t index = COUNT(graphs, Graph); index--;)
        if (ITEMS(graphs, Graph)[index].handle == handle) return &ITEMS(graphs, Graph)[index];
    return NULL;
}

// Turns CUPTI's records of kernels, fills and copies off or on again.
void pause_tracing(int is_wanted) {
    if (__atomic_load_n(&is_paused, __ATOMIC_ACQUIRE) == is_wanted) return;
    lock(&graphs_lock);
    const int kinds[] = {KERNEL_RECORD, MEMSET_RECORD, MEMCPY_RECORD};
    if (is_paused != is_wanted) {
        __atomic_store_n(&is_paused, 1, __ATOMIC_RELEASE);  // Another thread's launch must wait out either change.
        for (int index = 0; index < 3; index++) (is_wanted ? cupti.disable : cupti.enable)(kinds[index]);
        __atomic_store_n(&is_paused, is_wanted, __ATOMIC_RELEASE);
    }
    unlock(&graphs_lock);
}

// While CUPTI is not listening, a handle can pass to another graph. So each switch forgets all the graphs.
EXPORTED int timing_record_whole_graphs(int is_wanted) {
    pause_tracing(0);
    lock(&graphs_lock);
    graphs.size = timing_older_graphs = 0;
    records_whole_graphs = is_wanted;
    int status = is_wanted ? cupti.enable(GRAPH_RECORD) : cupti.disable(GRAPH_RECORD);
    unlock(&graphs_lock);
    return status;
}

void note_graph(void *handle, int has_conditions) {
    lock(&graphs_lock);
    append(&graphs, &(Graph){handle, records_whole_graphs, has_conditions}, sizeof(Graph));
    unlock(&graphs_lock);
}

void forget_graph(void *handle) {
    lock(&graphs_lock);
    Graph *graph = find(handle);
    if (graph) *graph = ITEMS(graphs, Graph)[(graphs.size -= sizeof(Graph)) / sizeof(Graph)];
    unlock(&graphs_lock);
}

// The caller will put events around each later launch of this graph.
EXPORTED void timing_time_by_events(void *handle) {
    lock(&graphs_lock);
    Graph *graph = find(handle);
    if (graph) graph->is_timed_by_events = 1;
    unlock(&graphs_lock);
}

// This must come before each launch of a graph, and says how the launch will be timed.
EXPORTED int timing_prepare_for_graph(void *handle) {
    lock(&graphs_lock);
    Graph *graph = find(handle);
    if (!graph) {
        timing_older_graphs++;
        if (append(&graphs, &(Graph){handle}, sizeof(Graph))) graph = find(handle);
    }
    if (records_whole_graphs && !(graph && graph->may_be_whole)) {
        records_whole_graphs = 0;
        cupti.disable(GRAPH_RECORD);
    }
    int timing = records_whole_graphs ? AS_A_WHOLE : BY_ITS_KERNELS;
    if (graph && timing == BY_ITS_KERNELS) {
        // CUPTI does not say which launch the kernels of a conditional body belong to.
        timing = graph->is_timed_by_events ? BY_EVENTS : graph->has_conditions ? NOT_AT_ALL : BY_ITS_KERNELS;
    }
    unlock(&graphs_lock);
    int may_pause = timing == BY_EVENTS && cupti.is_good_for_graphs && !timing_keeps_kernels;
    return may_pause && !has_other_thread_launched() ? BY_EVENTS_UNTRACED : timing;
}

void reset_graphs(void) {
    graphs_lock = (Lock)UNLOCKED;
    is_paused = 0;
}

// Decides whether CUPTI may record graphs as wholes.
//
// Recording each kernel of a graph slows the graph down, and recording it as a whole does not. But CUPTI then crashes
// on a graph whose first launch it did not record in that way. So whole graphs are recorded only until the program
// launches a graph that was built before the recording began.
#include "listener.h"

typedef struct {
    void *handle;
    int may_be_whole, has_conditions, is_timed_by_events;
} Graph;

static List graphs;
static Lock graphs_lock = UNLOCKED;
static int records_whole_graphs;
EXPORTED int timing_older_graphs;

// This needs the lock.
static Graph *find(void *handle) {
    for (size_t index = COUNT(graphs, Graph); index--;)
        if (ITEMS(graphs, Graph)[index].handle == handle) return &ITEMS(graphs, Graph)[index];
    return NULL;
}

// While CUPTI is not listening, a handle can pass to another graph. So each switch forgets all the graphs.
EXPORTED int timing_record_whole_graphs(int is_wanted) {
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

// This must come before each launch of a graph, and says how the launch will be timed. With `can_use_events`, the
// caller will put events around any launch that is not recorded as a whole.
EXPORTED int timing_prepare_for_graph(void *handle, int can_use_events) {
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
        graph->is_timed_by_events |= can_use_events;
        // CUPTI does not say which launch the kernels of a conditional body belong to.
        timing = graph->is_timed_by_events ? BY_EVENTS : graph->has_conditions ? NOT_AT_ALL : BY_ITS_KERNELS;
    }
    unlock(&graphs_lock);
    return timing;
}

void reset_graphs(void) { graphs_lock = (Lock)UNLOCKED; }

// Owns the memory in which CUPTI writes its records.
//
// A flush can hand a buffer back while a launching thread is still writing a record in it. Such a write has been seen
// 15 ms late, and in freed memory it corrupts the heap. So a buffer that comes back rests before it is used again.
#include "listener.h"

enum { SMALLEST_BUFFER = 1 << 10, LARGEST_BUFFER = 64 << 10, BUFFER_LIFE_NS = 40000000 };
static const int64_t REST_NS = 1000000000LL, UNNEEDED_NS = 10000000000LL;

typedef struct {
    uint8_t *bytes;  // There are always `LARGEST_BUFFER` of them, though CUPTI may be given fewer.
    int64_t since;   // This is when CUPTI requested the buffer, or handed it back.
} Buffer;

static List open_buffers, resting_buffers;  // Each is in the order of `since`.
int declines_requests;

// CUPTI hands a buffer back only once all its work has finished. So buffers are sized to fill in about 40 ms.
static size_t next_size(int64_t time) {
    static size_t size = SMALLEST_BUFFER;
    static int64_t last_request;
    int64_t life = time - last_request;
    if (life < BUFFER_LIFE_NS / 2 && size < LARGEST_BUFFER) size *= 2;
    for (; life > 2 * BUFFER_LIFE_NS && size > SMALLEST_BUFFER; life /= 2) size /= 2;
    last_request = time;
    return size;
}

// Returns the memory that has rested longest, or else new memory. What a burst of launches has left over is freed.
static uint8_t *next_memory(int64_t time) {
    const Buffer *resting = ITEMS(resting_buffers, Buffer);
    size_t count = COUNT(resting_buffers, Buffer), taken = 0;
    while (taken + 1 < count && time - resting[taken].since > UNNEEDED_NS) free(resting[taken++].bytes);
    int has_rested = taken < count && time - resting[taken].since > REST_NS;
    uint8_t *bytes = has_rested ? resting[taken++].bytes : malloc(LARGEST_BUFFER);
    drop_first(&resting_buffers, taken * sizeof(Buffer));
    return bytes;
}

EXPORTED void timing_on_buffer_requested(uint8_t **bytes, size_t *size, size_t *most_records) {
    lock(&lists_lock);
    int64_t time = now();
    *bytes = declines_requests ? NULL : next_memory(time);
    *size = *bytes ? next_size(time) : 0;
    *most_records = 0;
    if (*bytes) append(&open_buffers, &(Buffer){*bytes, time}, sizeof(Buffer));
    unlock(&lists_lock);
}

// Takes a buffer back. One that is left over from another profiler is not ours, and is left alone.
void close_buffer(uint8_t *bytes) {
    Buffer *open = ITEMS(open_buffers, Buffer);
    size_t count = COUNT(open_buffers, Buffer), index = 0;
    while (index < count && open[index].bytes != bytes) index++;
    if (index == count) return;
    memmove(&open[index], &open[index + 1], (count - index - 1) * sizeof(Buffer));
    open_buffers.size -= sizeof(Buffer);
    append(&resting_buffers, &(Buffer){bytes, now()}, sizeof(Buffer));
}

// Returns when the oldest of the buffers that CUPTI still holds was requested, or `NEVER` if it holds none.
int64_t oldest_open_buffer(void) { return open_buffers.size ? ITEMS(open_buffers, Buffer)->since : NEVER; }

// A buffer that outlived its subscription goes to whichever profiler comes next, and so may never come back.
void forget_open_buffers(void) { open_buffers.size = 0; }

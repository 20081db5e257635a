// The little that the listener needs from the operating system.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#define EXPORTED __declspec(dllexport)
typedef SRWLOCK Lock;
#define UNLOCKED SRWLOCK_INIT
static inline void lock(Lock *it) { AcquireSRWLockExclusive(it); }
static inline int try_lock(Lock *it) { return TryAcquireSRWLockExclusive(it); }
static inline void unlock(Lock *it) { ReleaseSRWLockExclusive(it); }
static inline void sleep_ms(int length) { Sleep(length); }
static inline int64_t this_thread(void) { return GetCurrentThreadId(); }

static inline int64_t now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

static inline int64_t cupti_default_clock(void) { return now(); }

#else
#include <pthread.h>
#include <time.h>
#define EXPORTED __attribute__((visibility("default")))
typedef pthread_mutex_t Lock;
#define UNLOCKED PTHREAD_MUTEX_INITIALIZER
static inline void lock(Lock *it) { pthread_mutex_lock(it); }
static inline int try_lock(Lock *it) { return pthread_mutex_trylock(it) == 0; }
static inline void unlock(Lock *it) { pthread_mutex_unlock(it); }
static inline void sleep_ms(int length) { nanosleep(&(struct timespec){0, length * 1000000L}, NULL); }
static inline int64_t this_thread(void) { return (int64_t)pthread_self(); }

static inline int64_t read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline int64_t now(void) { return read_clock(CLOCK_MONOTONIC); }
static inline int64_t cupti_default_clock(void) { return read_clock(CLOCK_REALTIME); }
#endif
// On both systems, `now` is Python's time.perf_counter_ns, and `this_thread` is its threading.get_ident.

// A list that grows. Its users know the type of its items.
typedef struct {
    char *bytes;
    size_t size, capacity;
} List;

#define ITEMS(list, Type) ((Type *)(list).bytes)
#define COUNT(list, Type) ((list).size / sizeof(Type))

// Returns 0 if there is no memory for the item.
static inline int append(List *list, const void *item, size_t size) {
    if (list->size + size > list->capacity) {
        size_t capacity = 2 * (list->size + size);
        char *bytes = realloc(list->bytes, capacity);
        if (!bytes) return 0;
        list->bytes = bytes;
        list->capacity = capacity;
    }
    memcpy(list->bytes + list->size, item, size);
    list->size += size;
    return 1;
}

static inline void drop_first(List *list, size_t size) {
    if (size) memmove(list->bytes, list->bytes + size, list->size -= size);
}

// Says where in the Python program a driver call was made, without running Python and without the GIL.
//
// A thread that is inside the driver cannot change its own Python stack, and that stack keeps its code objects and
// their file names alive. So a callback may read them, as Python's faulthandler does from a signal handler.
#include "listener.h"

enum { DEEPEST = 96, KNOWN_SLOTS = 1 << 16, MOST_PROBES = 32, POINTER_TAG_BITS = 3, NAME_END = 24 };
enum { STACK_DEFINITION, KERNEL_NAME_DEFINITION };

// The interpreter's functions and the byte offsets in its structs. This is `Interpreter` in interpreter.py.
typedef struct {
    char *(*thread_state)(void);
    int (*locate)(void *code, int offset, int *line, int *column, int *end_line, int *end_column);
    intptr_t (*length_of)(void *text);
    uint32_t (*character_at)(void *text, intptr_t index);
    int64_t code_type, type_in_object, link_in_thread, frame_in_link;
    int64_t code_in_frame, caller_in_frame, instruction_in_frame, file_in_code, bytecode_in_code;
} Interpreter;

typedef struct {
    void *file;
    int line, column, end_column;
} Place;

static Interpreter python;
static int64_t known[KNOWN_SLOTS];
// Each definition is 32-bit words: its type, the two halves of its key, its length in words, and then its contents.
static List definitions;

EXPORTED void timing_set_interpreter(const Interpreter *interpreter) { python = *interpreter; }

static char *pointer_at(const char *object, int64_t offset) { return *(char *const *)(object + offset); }

static uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ (hash >> 29);
}

static int64_t as_key(uint64_t hash) { return (int64_t)(hash >> 2 | 1); }

static int is_known(int64_t key) {
    size_t first = (size_t)key >> 8;
    for (size_t probe = 0; probe < MOST_PROBES; probe++) {
        int64_t *slot = &known[(first + probe) % KNOWN_SLOTS], found = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
        if (found == key) return 1;
        if (!found) return 0;
    }
    return 0;
}

// A crowded table forgets a key, which only makes that key be defined again.
static void define(uint32_t type, int64_t key, List *contents) {
    uint32_t head[] = {type, (uint32_t)key, (uint32_t)(key >> 32), (uint32_t)COUNT(*contents, uint32_t)};
    size_t first = (size_t)key >> 8, probe = 0;
    lock(&lists_lock);
    size_t size_before = definitions.size;
    if (append(&definitions, head, sizeof head) && append(&definitions, contents->bytes, contents->size)) {
        while (probe < MOST_PROBES - 1 && known[(first + probe) % KNOWN_SLOTS]) probe++;
        __atomic_store_n(&known[(first + probe) % KNOWN_SLOTS], key, __ATOMIC_RELEASE);
    } else {
        definitions.size = size_before;
    }
    unlock(&lists_lock);
    free(contents->bytes);
}

// A frame is its line, its first and last column, the length of its file's name, and that name.
static void describe(const Place *place, List *words) {
    int32_t head[] = {place->line, place->column, place->end_column, (int32_t)python.length_of(place->file)};
    append(words, head, sizeof head);
    for (int32_t index = 0; index < head[3]; index++) {
        uint32_t character = python.character_at(place->file, index);
        append(words, &character, sizeof character);
    }
}

static Place place_of(char *frame, char *code) {
    Place place = {pointer_at(code, python.file_in_code)};
    int offset = (int)(pointer_at(frame, python.instruction_in_frame) - code - python.bytecode_in_code), end_line;
    python.locate(code, offset, &place.line, &place.column, &end_line, &place.end_column);
    return place;
}

// Python reuses the addresses of code that it has freed, such as a notebook's cells. So the end of the name counts too.
static uint64_t mixed_with_place(uint64_t hash, const Place *place) {
    hash = mixed(mixed(mixed(mixed(hash, (uint64_t)place->file), place->line), place->column), place->end_column);
    intptr_t length = python.length_of(place->file);
    for (intptr_t index = length > NAME_END ? length - NAME_END : 0; index < length; index++)
        hash = mixed(hash, python.character_at(place->file, index));
    return hash;
}

static char *innermost_frame(void) {
    char *thread = python.thread_state ? python.thread_state() : NULL;
    if (!thread) return NULL;
    char *link = pointer_at(thread, python.link_in_thread);
    return python.frame_in_link < 0 || !link ? link : pointer_at(link, python.frame_in_link);
}

// Returns the key of this thread's Python stack, or 0 if it has none.
int64_t python_stack(void) {
    Place places[DEEPEST];
    int depth = 0;
    uint64_t hash = 0;
    for (char *frame = innermost_frame(); frame && depth < DEEPEST; frame = pointer_at(frame, python.caller_in_frame)) {
        char *code = (char *)((uintptr_t)pointer_at(frame, python.code_in_frame) & ~(uintptr_t)POINTER_TAG_BITS);
        // Where C calls Python, the interpreter adds a frame that has no code.
        if (!code || (int64_t)pointer_at(code, python.type_in_object) != python.code_type) continue;
        places[depth] = place_of(frame, code);
        hash = mixed_with_place(hash, &places[depth++]);
    }
    if (!depth) return 0;
    int64_t key = as_key(hash);
    if (!is_known(key)) {
        List words = {0};
        for (int index = 0; index < depth; index++) describe(&places[index], &words);
        define(STACK_DEFINITION, key, &words);
    }
    return key;
}

// Returns the key of a kernel's name. CUPTI's own copy of the name may be gone by the time that Python reads it.
int64_t kernel_name(const char *name) {
    uint64_t hash = 1;
    if (!name || !*name) name = "unnamed kernel";
    for (const char *letter = name; *letter; letter++) hash = mixed(hash, *letter);
    int64_t key = as_key(hash);
    if (!is_known(key)) {
        List words = {0};
        for (; *name; name++) append(&words, &(uint32_t){(unsigned char)*name}, sizeof(uint32_t));
        define(KERNEL_NAME_DEFINITION, key, &words);
    }
    return key;
}

EXPORTED int64_t timing_read_definitions(int64_t position, char *target, int64_t room) {
    static int64_t dropped;
    return read_list(&definitions, &dropped, position, target, room);
}

/* Numbering call sites. A site is an MPI function with the whole stack that led to it.
 *
 * Unwinding takes microseconds, so it is done once for each site. It notes where on the stack each return address lies.
 * Later calls from the same depth only read those words, and follow them through a tree to their site.
 */
#include "recorder.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unwind.h>

enum { MOST_FRAMES = 96, MOST_NODES = 1 << 17, MOST_SITES = 1 << 16 };
static const word ADDRESS_BITS = ((word)1 << 48) - 1; /* AArch64 may sign a return address in the upper bits. */

struct node {
    const word *slot; /* The word of the stack that chooses the child. NULL once the native frames are used up. */
    word last_choice;
    struct node *last_child;
    uint32_t site; /* 0 until a path ends here. */
};

struct unwound {
    const void *wrapper_frame;
    const word *frame_bottom;
    size_t count;
    word addresses[MOST_FRAMES];
    const word *slots[MOST_FRAMES];
};

static struct node *nodes;
static size_t node_count;
static struct map children, frame_numbers, site_numbers, plumbing;

/* ---- The tree ---- */

static inline struct node *child_of(struct node *node, word choice) {
    if (node->last_child && node->last_choice == choice) return node->last_child;
    node->last_choice = choice;
    return node->last_child = (struct node *)map_get(&children, (word)node, choice);
}

static struct node *made_child(word parent, word choice) {
    struct node *child = (struct node *)map_get(&children, parent, choice);
    if (child || !parent || node_count == MOST_NODES) return child;
    child = &nodes[node_count++];
    *child = (struct node){0};
    return map_put(&children, parent, choice, (word)child) ? child : NULL;
}

static void add_path(const struct call *call, const struct unwound *stack, uint32_t site) {
    if (!nodes && !(nodes = malloc(MOST_NODES * sizeof *nodes))) return;
    if (node_count + 4 * MOST_FRAMES > MOST_NODES) { /* The tree is only a cache, so it can start afresh. */
        map_clear(&children);
        node_count = 0;
    }
    struct node *node = made_child((word)call->function, (word)call->frame);
    for (size_t index = 0; index < stack->count; index++) {
        const word *slot = stack->slots[index];
        if (!slot || map_get(&plumbing, stack->addresses[index], 0)) continue;
        /* Frames with arrays of varying size may have led another path through other words. */
        while (node && node->slot && node->slot != slot) node = made_child((word)node, *node->slot);
        if (!node) return;
        node->slot = slot;
        node = made_child((word)node, *slot);
    }
    while (node && node->slot) node = made_child((word)node, *node->slot);
    word positions[MOST_FRAMES];
    size_t position_count = python_positions(positions, MOST_FRAMES);
    for (size_t index = 0; index < position_count; index++) node = made_child((word)node, positions[index]);
    if (node) node->site = site;
}

/* ---- Unwinding and naming ---- */

/* Find a return address in the frame that holds it. x86-64 keeps it at the top, and AArch64 near the bottom. */
static const word *slot_of(word address, const word *bottom, const word *top) {
#ifdef __x86_64__
    (void)bottom;
    return top[-1] == address ? top - 1 : NULL;
#else
    for (const word *slot = bottom; slot < top; slot++)
        if ((*slot & ADDRESS_BITS) == address) return slot;
    return NULL;
#endif
}

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *context, void *data) {
    struct unwound *stack = data;
    word address = _Unwind_GetIP(context) & ADDRESS_BITS;
    const word *callees_top = (const word *)_Unwind_GetCFA(context);
    if (!address || stack->count == MOST_FRAMES) return _URC_END_OF_STACK;
    if ((const void *)callees_top > stack->wrapper_frame) {
        stack->addresses[stack->count] = address;
        stack->slots[stack->count++] = slot_of(address, stack->frame_bottom, callees_top);
        stack->frame_bottom = callees_top;
    }
    return _URC_NO_REASON;
}

uint32_t frame_number(uint64_t key, bool *is_new) {
    word number = map_get(&frame_numbers, key, 0);
    *is_new = !number;
    if (!number) map_put(&frame_numbers, key, 0, number = frame_numbers.count + 1);
    return number;
}

static uint32_t native_frame(word address) {
    bool is_new;
    uint32_t number = frame_number(address, &is_new);
    if (!is_new) return number;

    Dl_info object = {0}, interpreter = {0};
    struct link_map *loaded = NULL;
    char path[PATH_MAX] = "";
    struct stat status = {0};
    word offset = 0;
    if (dladdr1((void *)(address - 1), &object, (void **)&loaded, RTLD_DL_LINKMAP)) {
        offset = address - 1 - loaded->l_addr; /* One byte back lies inside the call instruction. */
        if (!realpath(*loaded->l_name ? loaded->l_name : "/proc/self/exe", path) || stat(path, &status)) *path = 0;
    }
    bool is_interpreter =
        interpreter_address && dladdr(interpreter_address, &interpreter) && interpreter.dli_fbase == object.dli_fbase;
    /* These frames are no part of a site's name, so the tree need not follow them. */
    if (is_interpreter || strstr(path, "/libc.so") || strstr(path, "/mpi4py/")) map_put(&plumbing, address, 0, true);
    write_fact(
        "{\"type\":\"native\",\"frame\":%d,\"file\":%s,\"offset\":%d,\"size\":%d,\"modified\":%d,\"interpreter\":%v}",
        (int64_t)number, path, (int64_t)offset, (int64_t)status.st_size, (int64_t)status.st_mtime,
        is_interpreter ? "true" : "false");
    return number;
}

static void spell(char *text, const uint32_t *numbers, size_t count) {
    *text = 0;
    for (size_t index = 0; index < count; index++)
        text += sprintf(text, index ? ",%" PRIu32 : "%" PRIu32, numbers[index]);
}

static uint32_t numbered_site(const struct function *function, const struct unwound *stack) {
    /* Past the limit, all further sites of a function count as one. */
    size_t most = site_numbers.count < MOST_SITES ? MOST_FRAMES : 0;
    uint32_t native[MOST_FRAMES], python[MOST_FRAMES];
    size_t native_count = most ? stack->count : 0, python_count = python_frames(python, most);
    uint64_t key = hash_of_text(1, function->name);
    for (size_t index = 0; index < native_count; index++)
        key = mixed(key, native[index] = native_frame(stack->addresses[index]));
    for (size_t index = 0; index < python_count; index++) key = mixed(key, python[index]);

    word site = map_get(&site_numbers, key, 0);
    if (site) return site;
    map_put(&site_numbers, key, 0, site = site_numbers.count + 1);
    static char native_text[12 * MOST_FRAMES], python_text[12 * MOST_FRAMES];
    spell(native_text, native, native_count);
    spell(python_text, python, python_count);
    write_fact("{\"type\":\"site\",\"site\":%d,\"function\":%s,\"native\":[%v],\"python\":[%v]}", (int64_t)site,
               function->name, native_text, python_text);
    return site;
}

static __attribute__((noinline)) uint32_t new_site(const struct call *call) {
    look_for_python();
    struct unwound stack = {.wrapper_frame = call->frame, .frame_bottom = call->frame};
    _Unwind_Backtrace(note_frame, &stack);
    uint32_t site = numbered_site(call->function, &stack);
    add_path(call, &stack, site);
    return site;
}

uint32_t site_of(const struct call *call) {
    struct node *node = (struct node *)map_get(&children, (word)call->function, (word)call->frame);
    while (node && node->slot) node = child_of(node, *node->slot);
    if (interpreter_address) {
        word positions[MOST_FRAMES];
        size_t count = python_positions(positions, MOST_FRAMES);
        for (size_t index = 0; node && index < count; index++) node = child_of(node, positions[index]);
    }
    return node && node->site ? node->site : new_site(call);
}

/* The Python frames of the calling thread, if the program has an interpreter.
 *
 * mpi4py gives up the interpreter's lock around each call, and taking it back would cost more than all else here. So
 * each call only reads where its own thread's frames stand, which nobody else changes. Their names are asked for once.
 */
#include "recorder.h"

#include <dlfcn.h>

const void *interpreter_address;

/* Where CPython keeps a thread's frames, in bytes. `through_cframe` is -1 if the thread's state points at them itself.
 * Other versions are still sampled, but their call sites have no Python frames. */
static const struct layout {
    unsigned long version;
    int in_thread_state, through_cframe, previous, instruction;
} LAYOUTS[] = {
    {0x030B, 56, 8, 48, 56},
    {0x030C, 56, 0, 8, 56},
    {0x030D, 72, -1, 8, 56},
    {0x030E, 72, -1, 8, 56},
};
static const struct layout *layout;

static struct {
    int (*Py_IsInitialized)(void);
    int (*PyGILState_Check)(void);
    const char *(*PyGILState_GetThisThreadState)(void);
    int (*PyGILState_Ensure)(void);
    void (*PyGILState_Release)(int);
    void *(*PyThreadState_GetFrame)(const void *);
    void *(*PyFrame_GetBack)(void *);
    void *(*PyFrame_GetCode)(void *);
    int (*PyFrame_GetLineNumber)(void *);
    void *(*PyObject_GetAttrString)(void *, const char *);
    const char *(*PyUnicode_AsUTF8)(void *);
    void (*PyErr_Fetch)(void **, void **, void **);
    void (*PyErr_Restore)(void *, void *, void *);
    void (*Py_DecRef)(void *);
} python;

/* A program may load its interpreter at any time. Python's own modules need its symbols to be global. */
void look_for_python(void) {
    if (interpreter_address) return;
#define FIND(name) (python.name = dlsym(RTLD_DEFAULT, #name))
    if (!(FIND(Py_IsInitialized) && FIND(PyGILState_Check))) {
        dlerror(); /* The program must not find the recorder's failure there. */
        return;
    }
    interpreter_address = (const void *)python.Py_IsInitialized;
    const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
    bool has_all = version && FIND(PyGILState_GetThisThreadState) && FIND(PyGILState_Ensure) &&
                   FIND(PyGILState_Release) && FIND(PyThreadState_GetFrame) && FIND(PyFrame_GetBack) &&
                   FIND(PyFrame_GetCode) && FIND(PyFrame_GetLineNumber) && FIND(PyObject_GetAttrString) &&
                   FIND(PyUnicode_AsUTF8) && FIND(PyErr_Fetch) && FIND(PyErr_Restore) && FIND(Py_DecRef);
#undef FIND
    for (size_t index = 0; has_all && index < LENGTH(LAYOUTS); index++)
        if (LAYOUTS[index].version == *version >> 16) layout = &LAYOUTS[index];
}

bool is_python_running(void) { return interpreter_address && python.Py_IsInitialized(); }

/* This only reads, so a signal handler may call it. */
bool holds_python_lock(void) { return python.Py_IsInitialized() && python.PyGILState_Check(); }

static const char *pointer_at(const char *memory, int offset) { return *(const char *const *)(memory + offset); }

static const char *innermost_frame(void) {
    const char *state = layout && python.Py_IsInitialized() ? python.PyGILState_GetThisThreadState() : NULL;
    if (!state) return NULL;
    const char *frame = pointer_at(state, layout->in_thread_state);
    return frame && layout->through_cframe >= 0 ? pointer_at(frame, layout->through_cframe) : frame;
}

/* Give the address of the instruction at which each frame stands, from the innermost on. */
size_t python_positions(word *positions, size_t most) {
    size_t count = 0;
    for (const char *frame = innermost_frame(); frame && count < most; frame = pointer_at(frame, layout->previous))
        positions[count++] = (word)pointer_at(frame, layout->instruction);
    return count;
}

static const char *text_of(void *string) {
    const char *text = string ? python.PyUnicode_AsUTF8(string) : NULL;
    return text ? text : "?";
}

static uint32_t numbered_frame(void *frame) {
    void *code = python.PyFrame_GetCode(frame);
    void *function = python.PyObject_GetAttrString(code, "co_name");
    void *file = python.PyObject_GetAttrString(code, "co_filename");
    int64_t line = python.PyFrame_GetLineNumber(frame);
    bool is_new;
    uint32_t number = frame_number(hash_of_text(hash_of_text(line, text_of(function)), text_of(file)), &is_new);
    if (is_new)
        write_fact("{\"type\":\"python\",\"frame\":%d,\"function\":%s,\"file\":%s,\"line\":%d}", (int64_t)number,
                   text_of(function), text_of(file), line);
    python.Py_DecRef(file);
    python.Py_DecRef(function);
    python.Py_DecRef(code);
    return number;
}

/* Give the number of each frame, from the innermost on. */
size_t python_frames(uint32_t *frames, size_t most) {
    if (!most || !innermost_frame()) return 0;
    int lock_state = python.PyGILState_Ensure();
    void *error_type, *error, *traceback;
    python.PyErr_Fetch(&error_type, &error, &traceback);

    size_t count = 0;
    void *frame = python.PyThreadState_GetFrame(python.PyGILState_GetThisThreadState());
    while (frame) {
        frames[count++] = numbered_frame(frame);
        void *caller = count < most ? python.PyFrame_GetBack(frame) : NULL;
        python.Py_DecRef(frame);
        frame = caller;
    }
    python.PyErr_Restore(error_type, error, traceback);
    python.PyGILState_Release(lock_state);
    return count;
}

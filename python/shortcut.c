/* Repeats a call on PyTorch tensors without returning to the interpreter, whose checks would
 * take longer than a small product does on the GPU.
 *
 * Python checks, plans and runs a call, then `remember`s it. `repeat` runs any later call that
 * differs only in its addresses. It judges nothing: whatever it doubts goes back to Python. */
#include "native.h"

/* A call is a tuple: a plan's operands, each perhaps None, and last its hashable settings. */
enum { MOST_SHORTCUTS = 4096, ALIGNMENT = 16 /* as in _place.py */ };
enum { MOST_OFFSET_BITS = 40 };

static const char SHORTCUT[] = "wm_shortcut";

static PyObject *shortcuts; /* a dict, from a call's key to a capsule */
static PyTypeObject *quantized_type, *sparse_type;
static struct {
    PyObject *operand, *weights, *data_ptr, *stride, *is_neg, *shape, *dtype, *device;
} names;

/* ---- Keys ------------------------------------------------------------------------------------ */

static bool put(PyObject *tuple, Py_ssize_t index, PyObject *stolen) {
    return stolen && PyTuple_SetItem(tuple, index, stolen) == 0;
}

static PyObject *call_method(PyObject *object, PyObject *name) {
    return PyObject_CallMethodObjArgs(object, name, NULL);
}

/* Takes what a call returned, which is NULL if it failed. */
static bool take_address(PyObject *stolen, void *pointer) {
    const bool taken = stolen && as_address(stolen, pointer);
    Py_XDECREF(stolen);
    return taken;
}

/* A slice whose storage was freed has its offset for an address, so only low ones need asking. */
static bool has_memory(PyObject *tensor, const void *address) {
    if (!address || (uintptr_t)address >> MOST_OFFSET_BITS) return true;
    PyObject *storage = PyObject_CallMethod(tensor, "untyped_storage", NULL);
    void *start = NULL;
    if (storage) take_address(call_method(storage, names.data_ptr), &start);
    Py_XDECREF(storage);
    return start;
}

/* All that a Spec is made from. */
static PyObject *describe_tensor(PyObject *tensor, wm_operand *at) {
    if (!take_address(call_method(tensor, names.data_ptr), &at->data)) return NULL;
    if (!has_memory(tensor, at->data)) return NULL;
    const uintptr_t address = (uintptr_t)at->data | ALIGNMENT;
    PyObject *facts = PyTuple_New(6);
    if (facts && put(facts, 0, PyLong_FromSize_t(address & -address)) &&
        put(facts, 1, PyObject_GetAttr(tensor, names.shape)) &&
        put(facts, 2, call_method(tensor, names.stride)) &&
        put(facts, 3, PyObject_GetAttr(tensor, names.dtype)) &&
        put(facts, 4, PyObject_GetAttr(tensor, names.device)) &&
        put(facts, 5, call_method(tensor, names.is_neg)))
        return facts;
    Py_XDECREF(facts);
    return NULL;
}

/* A Quantized or a Sparse has its Spec and its addresses, for use as x and as weights; or None. */
static PyObject *describe_factor(PyObject *factor, bool is_x, wm_operand *at) {
    PyObject *pair = PyObject_GetAttr(factor, is_x ? names.operand : names.weights), *spec = NULL;
    PyObject *addresses = pair && pair != Py_None ? PyTuple_GetItem(pair, 1) : NULL;
    if (addresses && as_operand(addresses, at)) spec = Py_NewRef(PyTuple_GetItem(pair, 0));
    Py_XDECREF(pair);
    return spec;
}

/* The call, with a description in place of each operand; `at` gets their addresses. */
static PyObject *key_of(PyObject *call, wm_operand *at) {
    const Py_ssize_t size = PyTuple_Size(call);
    PyObject *key = PyTuple_New(size);
    for (Py_ssize_t i = 0; key && i < size; i++) {
        PyObject *item = PyTuple_GetItem(call, i), *description;
        if (i == size - 1 || item == Py_None)
            description = Py_NewRef(item);
        else if (Py_TYPE(item) == quantized_type || Py_TYPE(item) == sparse_type)
            description = describe_factor(item, i % PRODUCT_OPERANDS == X, &at[i]);
        else
            description = describe_tensor(item, &at[i]);
        if (!put(key, i, description)) Py_CLEAR(key);
    }
    return key;
}

/* NumPy arrays and PyTorch's sparse tensors, for example, have no key. */
static PyObject *leave_to_python(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* ---- Running --------------------------------------------------------------------------------- */

typedef struct shortcut {
    PyObject *owner; /* of everything below */
    const bound_plan *plan;
    PyObject *workspace_bytes;
    PyObject *allocators; /* for each result, a function and its arguments */
    /* PyTorch's functions for a GPU. All are NULL on the CPU, and current_gpu may be None. */
    PyObject *gpu, *current_gpu, *current_stream, *allocate, *release;
    size_t span_bytes[]; /* of each operand, or 0 if unwatched; a tensor's strides are never
                            negative */
} shortcut;

/* An `out` at its own add's address is for wm_run to judge. */
static bool may_overlap(const shortcut *s, const wm_operand *at, Py_ssize_t result) {
    const Py_ssize_t add = s->plan->form == MOE ? -1 : result - OUT + ADD;
    const uintptr_t out = (uintptr_t)at[result].data, out_end = out + s->span_bytes[result];
    for (Py_ssize_t i = 0; out && i < s->plan->results * s->plan->width; i++) {
        const uintptr_t in = (uintptr_t)at[i].data, in_end = in + s->span_bytes[i];
        if (i != result && in < out_end && out < in_end && !(i == add && in == out)) return true;
    }
    return false;
}

/* PyTorch's quick allocators serve the current GPU alone. */
static bool is_current(const shortcut *s) {
    if (!s->gpu || s->current_gpu == Py_None) return true;
    PyObject *current = PyObject_CallNoArgs(s->current_gpu);
    const bool same = current && PyObject_RichCompareBool(current, s->gpu, Py_EQ) == 1;
    Py_XDECREF(current);
    return same;
}

static bool run_on_cpu(const shortcut *s, const wm_operand *at) {
    void *workspace = malloc(s->plan->workspace_bytes + 1);
    if (!workspace) return PyErr_NoMemory();
    const bool done = run_plan(s->plan, at, workspace, NULL);
    free(workspace);
    return done;
}

/* PyTorch reuses a released block only later on the same stream, or in the same graph's pool. */
static bool run_on_stream(const shortcut *s, const wm_operand *at, PyObject *stream) {
    wm_stream handle;
    void *workspace;
    if (!as_address(stream, &handle)) return false;
    if (!s->plan->workspace_bytes) return run_plan(s->plan, at, NULL, handle);
    PyObject *block = PyObject_CallFunctionObjArgs(s->allocate, s->workspace_bytes, stream, NULL);
    if (!take_address(Py_XNewRef(block), &workspace)) {
        Py_XDECREF(block);
        return false;
    }
    const bool queued = run_plan(s->plan, at, workspace, handle);
    PyObject *kind, *error, *traceback; /* no call may be made while one is set */
    PyErr_Fetch(&kind, &error, &traceback);
    PyObject *released = PyObject_CallFunctionObjArgs(s->release, block, NULL);
    if (!queued) PyErr_Restore(kind, error, traceback);
    Py_DECREF(block);
    Py_XDECREF(released);
    return queued && released;
}

static bool run(const shortcut *s, const wm_operand *at) {
    if (!s->gpu) return run_on_cpu(s, at);
    PyObject *stream = PyObject_CallFunctionObjArgs(s->current_stream, s->gpu, NULL);
    const bool queued = stream && run_on_stream(s, at, stream);
    Py_XDECREF(stream);
    return queued;
}

/* The caller's `out` for this result, or a new one, whose address goes into `at`. */
static PyObject *result_of(const shortcut *s, PyObject *call, wm_operand *at, Py_ssize_t number) {
    const Py_ssize_t index = (number + 1) * s->plan->width - 1;
    PyObject *out = PyTuple_GetItem(call, index);
    if (out != Py_None) return Py_XNewRef(out);
    PyObject *allocator = PyTuple_GetItem(s->allocators, number);
    out = PyObject_Call(PyTuple_GetItem(allocator, 0), PyTuple_GetItem(allocator, 1), NULL);
    if (out && !take_address(call_method(out, names.data_ptr), &at[index].data)) Py_CLEAR(out);
    return out;
}

static PyObject *list_of_results(const shortcut *s, PyObject *call, wm_operand *at) {
    PyObject *list = PyList_New(s->plan->results);
    for (Py_ssize_t i = 0; list && i < s->plan->results; i++) {
        PyObject *result = result_of(s, call, at, i);
        if (!result || PyList_SetItem(list, i, result) != 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *follow(const shortcut *s, PyObject *call, wm_operand *at) {
    if (!is_current(s)) return leave_to_python();
    for (Py_ssize_t i = 1; i <= s->plan->results; i++)
        if (may_overlap(s, at, i * s->plan->width - 1)) return leave_to_python();
    PyObject *result =
        s->plan->form == LIST ? list_of_results(s, call, at) : result_of(s, call, at, 0);
    if (!result || run(s, at)) return result;
    Py_DECREF(result);
    /* A refused call has written nothing, so Python may make it again to word the error. */
    return PyErr_ExceptionMatches(PyExc_ValueError) ? leave_to_python() : NULL;
}

/* ---- The table ------------------------------------------------------------------------------- */

static wm_operand *room_for_addresses(PyObject *call) {
    const Py_ssize_t size = PyTuple_Size(call);
    return size < 0 ? NULL : new_array(size, sizeof(wm_operand));
}

static PyObject *repeat(PyObject *Py_UNUSED(module), PyObject *call) {
    wm_operand *at = room_for_addresses(call);
    PyObject *key = at ? key_of(call, at) : NULL;
    /* Held, since another thread may empty the table while this one runs. */
    PyObject *found = key ? Py_XNewRef(PyDict_GetItemWithError(shortcuts, key)) : NULL;
    Py_XDECREF(key);
    PyObject *result =
        found ? follow(PyCapsule_GetPointer(found, SHORTCUT), call, at) : leave_to_python();
    Py_XDECREF(found);
    PyMem_Free(at);
    return result;
}

static void free_shortcut(PyObject *capsule) {
    shortcut *s = PyCapsule_GetPointer(capsule, SHORTCUT);
    Py_DECREF(s->owner);
    PyMem_Free(s);
}

static PyObject *to_capsule(PyObject *owner, Py_ssize_t operands) {
    PyObject *spans;
    shortcut *s = new_array(1, sizeof *s + (size_t)operands * sizeof *s->span_bytes);
    bool ok =
        s && PyArg_ParseTuple(owner, "O&O!OO!|(OOOOO)", as_plan, &s->plan, &PyLong_Type,
                              &s->workspace_bytes, &spans, &PyTuple_Type, &s->allocators, &s->gpu,
                              &s->current_gpu, &s->current_stream, &s->allocate, &s->release);
    for (Py_ssize_t i = 0; ok && i < operands; i++) {
        PyObject *span = PyList_GetItem(spans, i);
        if (span) s->span_bytes[i] = PyLong_AsSize_t(span);
        ok = !PyErr_Occurred();
    }
    PyObject *capsule = ok ? PyCapsule_New(s, SHORTCUT, free_shortcut) : NULL;
    if (capsule)
        s->owner = Py_NewRef(owner);
    else
        PyMem_Free(s);
    return capsule;
}

static PyObject *remember(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *call, *owner;
    if (!PyArg_ParseTuple(args, "OO", &call, &owner)) return NULL;
    wm_operand *at = room_for_addresses(call);
    PyObject *key = at ? key_of(call, at) : NULL;
    PyMem_Free(at);
    if (!key) return leave_to_python();
    if (PyDict_Size(shortcuts) >= MOST_SHORTCUTS) PyDict_Clear(shortcuts);
    PyObject *capsule = to_capsule(owner, PyTuple_Size(call) - 1);
    const bool kept = capsule && PyDict_SetItem(shortcuts, key, capsule) == 0;
    Py_XDECREF(capsule);
    Py_DECREF(key);
    return kept ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_factor_types(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *quantized, *sparse;
    if (!PyArg_ParseTuple(args, "OO", &quantized, &sparse)) return NULL;
    quantized_type = (PyTypeObject *)Py_NewRef(quantized);
    sparse_type = (PyTypeObject *)Py_NewRef(sparse);
    Py_RETURN_NONE;
}

static bool intern(PyObject **name, const char *text) {
    *name = PyUnicode_InternFromString(text);
    return *name != NULL;
}

int add_shortcuts(PyObject *module) {
    static PyMethodDef functions[] = {
        {"repeat", repeat, METH_O, NULL},
        {"remember", remember, METH_VARARGS, NULL},
        {"set_factor_types", set_factor_types, METH_VARARGS, NULL},
        {0},
    };
    shortcuts = PyDict_New();
    const bool ready = shortcuts && intern(&names.operand, "_operand") &&
                       intern(&names.weights, "_weights") && intern(&names.data_ptr, "data_ptr") &&
                       intern(&names.stride, "stride") && intern(&names.is_neg, "is_neg") &&
                       intern(&names.shape, "shape") && intern(&names.dtype, "dtype") &&
                       intern(&names.device, "device") &&
                       PyModule_AddObjectRef(module, "shortcuts", shortcuts) == 0;
    return ready ? PyModule_AddFunctions(module, functions) : -1;
}

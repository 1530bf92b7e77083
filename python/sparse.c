/* Prepares sparse operands, in memory that a Python function allocates. */
#include "native.h"

typedef struct preparation {
    wm_context *context;
    wm_stream stream;
    wm_sparse_options options;
    PyObject *allocator;   /* from a size to an address */
    PyThreadState *thread; /* the caller's, while the library runs without the GIL */
    wm_matrix result;
} preparation;

static void *allocate(void *state, size_t bytes) {
    preparation *p = state;
    void *memory = NULL;
    PyEval_RestoreThread(p->thread);
    PyObject *address = PyObject_CallFunction(p->allocator, "n", (Py_ssize_t)bytes);
    if (address) as_address(address, &memory);
    Py_XDECREF(address);
    p->thread = PyEval_SaveThread();
    return memory;
}

typedef int converter(PyObject *object, void *to);

/* On success, releases the GIL. */
static bool begin(PyObject *args, preparation *p, converter *as_source, void *source) {
    *p = (preparation){
        .options = {.struct_size = sizeof p->options, .allocate = allocate, .allocator_state = p},
        .result.struct_size = sizeof p->result};
    int transpose = 0;
    if (!PyArg_ParseTuple(args, "O&O&O&(iiL)pO", as_context, &p->context, as_address, &p->stream,
                          as_source, source, &p->options.piece_rows, &p->options.piece_columns,
                          &p->options.partner_rows, &transpose, &p->allocator))
        return false;
    p->options.transpose = transpose;
    p->thread = PyEval_SaveThread();
    return true;
}

/* An exception from the allocator says more than the library's message about it. */
static PyObject *finish(const preparation *p, wm_status status) {
    PyEval_RestoreThread(p->thread);
    wm_sparse_info info = {.struct_size = sizeof info};
    if (PyErr_Occurred() || !succeeded(status) || !succeeded(wm_sparse_describe(&p->result, &info)))
        return NULL;
    const wm_sparsity *s = &p->result.layout.sparsity;
    return Py_BuildValue("(iihhiiiii)dnn", s->rows, s->columns, s->piece_rows, s->piece_columns,
                         s->pieces, s->slots, s->longest_band, s->live_columns, s->has_dense_copy,
                         info.density, (Py_ssize_t)info.metadata_bytes,
                         (Py_ssize_t)info.dense_copy_bytes);
}

static int as_compressed(PyObject *object, void *to) {
    wm_compressed *c = to;
    *c = (wm_compressed){.struct_size = sizeof *c};
    return PyArg_ParseTuple(object, "(LL)(Lii)ii(O&O&O&)", &c->rows, &c->columns, &c->blocks,
                            &c->block_rows, &c->block_columns, &c->type, &c->index_type, as_address,
                            &c->offsets, as_address, &c->indices, as_address, &c->values);
}

static PyObject *sparse_from_matrix(PyObject *Py_UNUSED(module), PyObject *args) {
    preparation p;
    wm_matrix from;
    if (!begin(args, &p, as_matrix, &from)) return NULL;
    return finish(&p, wm_sparse_from_matrix(p.context, &from, &p.options, &p.result, p.stream));
}

static PyObject *sparse_from_compressed(PyObject *Py_UNUSED(module), PyObject *args) {
    preparation p;
    wm_compressed from;
    if (!begin(args, &p, as_compressed, &from)) return NULL;
    return finish(&p, wm_sparse_from_compressed(p.context, &from, &p.options, &p.result, p.stream));
}

int add_sparse(PyObject *module) {
    static PyMethodDef functions[] = {
        {"sparse_from_matrix", sparse_from_matrix, METH_VARARGS, NULL},
        {"sparse_from_compressed", sparse_from_compressed, METH_VARARGS, NULL},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}

/* The functions that LiteRT calls. Each enters Python, which knows LiteRT's layouts.
 *
 * They cannot be ctypes callbacks: LiteRT wants a library with named symbols, a callback drops a
 * KeyboardInterrupt, and LiteRT frees its nodes even after Python has begun to shut down.
 */

#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
/* From Python's stable ABI. They are null in a process that has no Python. */
#define FROM_PYTHON __attribute__((weak, visibility("default")))

typedef struct PyObject PyObject;

FROM_PYTHON int Py_IsInitialized(void);
FROM_PYTHON int PyGILState_Ensure(void);
FROM_PYTHON void PyGILState_Release(int state);
FROM_PYTHON PyObject *PyImport_ImportModule(const char *name);
FROM_PYTHON PyObject *PyObject_CallMethod(PyObject *self, const char *name, const char *types, ...);
FROM_PYTHON void *PyLong_AsVoidPtr(PyObject *number);
FROM_PYTHON void Py_DecRef(PyObject *object);
FROM_PYTHON PyObject *PyErr_Occurred(void);
FROM_PYTHON void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
FROM_PYTHON void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);
FROM_PYTHON void PyErr_WriteUnraisable(PyObject *place);

#define PLUGIN "ringcheck.targets.npu.delegate.plugin"
#define LOADING "ringcheck.targets.npu.delegate.loading"

enum { LITERT_OK, LITERT_ERROR };

static int has_python(void) {
    return Py_IsInitialized && Py_IsInitialized();
}

static unsigned long long address(const void *pointer) {
    return (uintptr_t)pointer;
}

/* With the GIL. Returns the function's integer, or zero with its exception still set. */
static void *call(const char *module_name, const char *function, const void *subject,
                  const void *context) {
    PyObject *module = PyImport_ImportModule(module_name);
    if (!module) {
        return NULL;
    }
    PyObject *result = PyObject_CallMethod(module, function, context ? "KK" : "K", address(subject),
                                           address(context));
    void *value = result ? PyLong_AsVoidPtr(result) : NULL;
    Py_DecRef(result);
    Py_DecRef(module);
    return value;
}

/* Like a finalizer, it may run while an exception is on its way up, and can raise none itself. */
static void clean_up(const char *function, void *subject, void *context) {
    if (!has_python()) {
        return;
    }
    int state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    call(PLUGIN, function, subject, context);
    if (PyErr_Occurred()) {
        PyErr_WriteUnraisable(NULL);
    }
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
}

/* Python reports its own errors to LiteRT, and raises only what must reach the caller as it is,
 * such as KeyboardInterrupt. LiteRT's binding raises an exception that is set when it returns, but
 * replaces it if a node failed. So this node and the later ones succeed, having done nothing.
 */
static int step(const char *function, const char *on_failure, void *subject, void *context) {
    if (!has_python()) {
        return LITERT_ERROR;
    }
    int state = PyGILState_Ensure();
    int has_reported = !PyErr_Occurred() && call(PLUGIN, function, subject, context);
    if (on_failure && (has_reported || PyErr_Occurred())) {
        clean_up(on_failure, subject, context);
    }
    PyGILState_Release(state);
    return has_reported ? LITERT_ERROR : LITERT_OK;
}

EXPORTED int ringcheck_claim_nodes(void *context, void *delegate) {
    return step("claim_nodes", NULL, delegate, context);
}

EXPORTED int ringcheck_prepare_node(void *context, void *node) {
    return step("prepare_node", NULL, node, context);
}

EXPORTED int ringcheck_invoke_node(void *context, void *node) {
    return step("invoke_node", "clear_outputs", node, context);
}

EXPORTED void ringcheck_free_node(void *context, void *user_data) {
    (void)context;
    clean_up("free_node", user_data, NULL);
}

/* Mirrored by `_Arguments` in loading.py. */
struct arguments {
    const char *const *keys;
    const char *const *values;
    uint32_t count;
    void (*report)(const char *message);
};

/* LiteRT declares the count as a size_t, but its Python side passes an int. */
EXPORTED void *tflite_plugin_create_delegate(const char *const *keys, const char *const *values,
                                             uint32_t count, void (*report)(const char *message)) {
    if (!has_python()) {
        if (report) {
            report("Ringcheck's delegate works only in a Python that has Ringcheck installed");
        }
        return NULL;
    }
    struct arguments arguments = {keys, values, count, report};
    int state = PyGILState_Ensure();
    void *delegate = call(LOADING, "create_delegate", &arguments, NULL);
    PyGILState_Release(state);
    return delegate;
}

EXPORTED void tflite_plugin_destroy_delegate(void *delegate) {
    if (delegate) {
        clean_up("destroy_delegate", delegate, NULL);
    }
}

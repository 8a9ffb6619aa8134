"""A race that a test's own threads show belongs to whoever has the memory, or asks for it."""

import pytest

pytestmark = pytest.mark.e2e

SOURCE = """
    #include "ext.h"
    typedef struct { PyObject_HEAD long number; } Thing;
    #define TYPE(Name, ...) static PyTypeObject Name = {PyVarObject_HEAD_INIT(&PyType_Type, 0) \\
        "ext." #Name, sizeof(Thing), .tp_getattro = PyObject_GenericGetAttr, __VA_ARGS__};
    #define FIRST ((Thing *)PyTuple_GET_ITEM(args, 0))
    RACY(count, ((Thing *)module)->number++)
    RACY(bump, FIRST->number++)
    RACY(clear, FIRST->number = 0)
    static PyMethodDef of_table[] = {METHOD(count), METHOD(bump), {NULL}};
    static PyMethodDef of_key[] = {METHOD(clear), {NULL}};
    TYPE(Table, .tp_new = PyType_GenericNew, .tp_methods = of_table)
    TYPE(Key, .tp_new = PyType_GenericNew, .tp_flags = Py_TPFLAGS_BASETYPE, .tp_methods = of_key)
    TYPE(Lazy)
    TYPE(Ready)
    static PyObject *make(PyObject *module, PyObject *args) {
        return PyObject_New(PyObject, PyObject_IsTrue((PyObject *)FIRST) ? &Lazy : &Ready);
    }
    RACY(look, PyObject_HasAttrString((PyObject *)FIRST, "name"))
    PLAIN(walk, for (PyThreadState *one = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
                     one; one = PyThreadState_Next(one)))
    PLAIN(own_state, PyThreadState_GetID(PyThreadState_Get()))

    static int fill(PyObject *module) {
        return PyType_Ready(&Ready) || PyModule_AddType(module, &Table)
               || PyModule_AddType(module, &Key);
    }
    static PyMethodDef all[] = {METHOD(make), METHOD(look), METHOD(walk), METHOD(own_state), {0}};
    static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", NULL, 0, all, slots};
    PyMODINIT_FUNC PyInit_ext(void) { return PyModuleDef_Init(&definition); }
"""
TESTS = """
    import threading, time
    import ext, pytest
    from both import both

    class Derived(ext.Key):
        pass

    def test_table():
        both(ext.Table().count)

    def test_key_through_a_table():
        table, key = ext.Table(), Derived()
        both(lambda: table.bump(key))

    def test_key_through_another():
        key = ext.Key()
        both(lambda: ext.Key().clear(key))

    @pytest.mark.parametrize("kind", ["lazy", "ready"])
    def test_static_type(kind):
        things = [ext.make(kind == "lazy") for _ in range(2)]
        one, other = (threading.Thread(target=ext.look, args=[thing]) for thing in things)
        one.start(), other.start(), one.join(), other.join()

    @pytest.mark.parametrize("call", ["walk", "own_state"])
    def test_thread_states(call):
        def again(function=getattr(ext, call)):
            for _ in range(20):
                function()
                time.sleep(0.02)

        looking = threading.Thread(target=again)
        looking.start()
        while looking.is_alive():
            other = threading.Thread(target=time.sleep, args=[0.02])
            other.start(), other.join()
"""


@pytest.fixture(scope="module")
def run(trap):
    files = {"a.c": None, "b.c": None, "ext.c": SOURCE, "tests/test_memory.py": TESTS}
    return trap(files).test("--jobs=1", "--", "tests/test_memory.py")


def bugs(run, test):
    found = set(run.tests[test]["findings"])
    return [(b["owner"], b["title"]) for b in run.report["bugs"] if found & set(b["findings"])]


def test_the_object_decides_the_bug_and_not_the_call(run):
    assert bugs(run, "test_table") == [("ext", "`Table.count` races with itself on one `Table`")]
    key = [("ext", "`Key.clear` and `Table.bump` race on one `Key`")]
    assert bugs(run, "test_key_through_a_table") == bugs(run, "test_key_through_another") == key


def test_a_static_type_that_is_readied_lazily_is_the_projects(run):
    assert bugs(run, "test_static_type[lazy]") == [
        ("ext", "Two threads race to ready the type `Lazy`")
    ]
    assert run.outcomes["test_static_type[ready]"] == "passed"


def test_cpythons_own_rules_hide_no_race_of_the_projects(run):
    assert {owner for owner, _ in bugs(run, "test_thread_states[walk]")} == {"ext"}
    assert run.outcomes["test_thread_states[own_state]"] == "passed"

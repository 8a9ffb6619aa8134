# cython: freethreading_compatible=True
"""The faults of in_c.c."""

from cpython.list cimport PyList_GET_ITEM
from cpython.ref cimport PyObject
from libc.stdlib cimport malloc
from libc.string cimport memcpy

cdef extern from *:
    """
    #ifndef FIXED
    #define FIXED 0
    #endif
    static void (*volatile release)(void *) = free; /* so that the compiler keeps each call */
    """
    const int FIXED
    void release(void *block)

cdef char *kept


def heap_overrun(long count):
    global kept
    kept = <char *>malloc(count + FIXED)
    with nogil:
        kept[count] = 1  # heap_overrun
    release(kept)


def stack_overrun(long place):
    cdef char[8] cells = b"abcdefgh"
    return cells[place - FIXED]  # stack_overrun


def borrowed(list items, callback):
    cdef PyObject *item = PyList_GET_ITEM(items, 0)
    owned = <object>item if FIXED else None
    callback()
    return repr(<object>item)  # borrowed


def double_free():
    cdef void *block = malloc(8)
    release(block)
    release(NULL if FIXED else block)  # double_free


def overflow(int small):
    return small + <long>1 if FIXED else small + <int>1  # overflow


def misaligned(bytes data):
    cdef char *start = data
    cdef int value
    if FIXED:
        memcpy(&value, start + 1, sizeof(int))
        return value
    return (<int *>(start + 1))[0]  # misaligned

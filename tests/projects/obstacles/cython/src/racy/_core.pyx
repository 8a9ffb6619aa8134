# cython: freethreading_compatible=True

cdef long total = 0


def bump():
    global total
    total += 1
    return total

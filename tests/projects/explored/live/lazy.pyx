# distutils: language = c++
# cython: language_level=3, freethreading_compatible=True
cdef extern from "count.h":
    long COUNT(long counter)

cdef long yielded = 0
cdef long awaited = 0


def serials(int how_many):
    for _ in range(how_many):
        yield COUNT(yielded)


async def fetch():
    return COUNT(awaited)

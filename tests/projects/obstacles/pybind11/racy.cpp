#include <pybind11/pybind11.h>

static long total;

static long bump() { return ++total; }

PYBIND11_MODULE(racy, module, pybind11::mod_gil_not_used()) { module.def("bump", bump); }

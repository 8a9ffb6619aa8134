#include <nanobind/nanobind.h>

static long total;

static long bump() { return ++total; }

NB_MODULE(racy, module) { module.def("bump", bump); }

// Neither type changes once it is made. Only a Shelf hands out an iterator with state of its own.
#include <pybind11/pybind11.h>

namespace py = pybind11;

struct Shelf {
    int books[4] = {3, 1, 4, 1};
};
struct Crate : Shelf {};

static py::iterator walk(const Shelf &shelf) {
    return py::make_iterator(std::begin(shelf.books), std::end(shelf.books));
}

static py::iterator walk_a_copy(const Crate &crate) {
    return py::iter(py::make_tuple(crate.books[0], crate.books[1]));
}

PYBIND11_MODULE(shelves, module, py::mod_gil_not_used()) {
    py::class_<Shelf>(module, "Shelf").def(py::init()).def("__iter__", walk, py::keep_alive<0, 1>());
    py::class_<Crate>(module, "Crate").def(py::init()).def("__iter__", walk_a_copy);
}

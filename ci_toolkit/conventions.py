"""Names that builds write and reports read."""

# The interpreter's name, as a recipe and as the owner of a finding.
INTERPRETER = "cpython"
# Debug information names every built file SOURCE_ROOT/RECIPE/path, wherever it was built.
SOURCE_ROOT = "/ci-toolkit/src"
# Where meson and CMake put what they generate, inside a recipe's source.
BUILD_FOLDER = ".ci-toolkit-build"
UNITTEST_PLUGIN = "_ci_toolkit_unittest"  # a module of every environment
DEFAULT_SANITIZER = "thread"

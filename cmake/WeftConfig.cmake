# find_package(Weft) gives the target Weft::weft.

include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/WeftTargets.cmake)

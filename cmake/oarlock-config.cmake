# find_package(oarlock) gives the target oarlock::worker, for <oarlock/worker.hpp>.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

if(NOT TARGET oarlock::worker)
  get_filename_component(oarlock_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(oarlock::worker STATIC IMPORTED)
  set_target_properties(
    oarlock::worker
    PROPERTIES IMPORTED_LOCATION "${oarlock_PREFIX}/lib/liboarlock.a"
               INTERFACE_INCLUDE_DIRECTORIES "${oarlock_PREFIX}/include"
               INTERFACE_COMPILE_FEATURES cxx_std_20
               INTERFACE_LINK_LIBRARIES Threads::Threads)
endif()

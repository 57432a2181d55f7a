# What the Python package holds besides its sources: the extension module, and the worker library
# with its headers for C++ programs.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF)
target_link_libraries(_core PRIVATE worker client)
# A framework may bring another version of the C++ library, so this module's own stays hidden.
target_link_options(_core PRIVATE ${static_runtime} -Wl,--exclude-libs,ALL)

set(worker_layers os spec model wire store checkpoint_format checkpoint collective data worker)
list(TRANSFORM worker_layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
add_library(worker_archive STATIC ${worker_layers})
set_target_properties(worker_archive PROPERTIES OUTPUT_NAME oarlock)

# Loaded into any Python through LD_PRELOAD, so it needs the C library alone, and no sanitizer.
add_library(import_probe MODULE src/probe/import_probe.cpp)
set_target_properties(import_probe PROPERTIES PREFIX "")
target_compile_options(import_probe PRIVATE -fno-exceptions -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(import_probe PRIVATE -fno-sanitize=all -Wl,--as-needed)
target_link_libraries(import_probe PRIVATE ${CMAKE_DL_LIBS})

# The probe's two functions are found when this is loaded beside it.
layer(warm USES checkpoint)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/probe ${PROJECT_BINARY_DIR}/layers/warm/src/probe SYMBOLIC)
add_library(warm_start MODULE src/warm/main.cpp)
set_target_properties(warm_start PROPERTIES PREFIX "")
target_link_libraries(warm_start PRIVATE warm)
target_link_options(warm_start PRIVATE ${static_runtime} -Wl,--exclude-libs,ALL)

install(TARGETS _core DESTINATION oarlock)
install(TARGETS import_probe warm_start DESTINATION oarlock/lib)
install(TARGETS worker_archive DESTINATION oarlock/lib)
install(DIRECTORY include DESTINATION oarlock)
install(FILES cmake/oarlock-config.cmake DESTINATION oarlock/lib/cmake/oarlock)

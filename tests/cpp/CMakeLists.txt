include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(unit_tests ${sources})
target_link_libraries(unit_tests PRIVATE control_machine frameworks checkpoint engines
                                         GTest::gmock_main rapidcheck)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")

file(GLOB sources CONFIGURE_DEPENDS simulation/*.cpp)
add_executable(simulation_tests ${sources})
target_link_libraries(simulation_tests PRIVATE control_machine checkpoint GTest::gtest_main)
gtest_discover_tests(simulation_tests DISCOVERY_MODE PRE_TEST)

# On its own, so that ThreadSanitizer's build needs no other layer.
add_executable(collective_tests collective/collective_test.cpp)
target_link_libraries(collective_tests PRIVATE collective GTest::gmock_main)
gtest_discover_tests(collective_tests DISCOVERY_MODE PRE_TEST)

add_executable(simulation_bench ${PROJECT_SOURCE_DIR}/bench/simulation.cpp)
target_link_libraries(simulation_bench PRIVATE control_machine wire)
# It checks that its job goes as planned; only the benchmark looks at the time.
add_test(NAME Simulation.ALargeGangRestartsAndSucceeds COMMAND simulation_bench 1000)

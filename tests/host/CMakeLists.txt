# The GPU's index maths and planner, on the harness of tests/c. They need no GPU, driver or nvcc: the
# planner is compiled here, with a table of kernels that has no code.
file(GLOB groups CONFIGURE_DEPENDS *.c)
file(GLOB support CONFIGURE_DEPENDS support/*.c)
set(harness ${PROJECT_SOURCE_DIR}/tests/c/support)
set(planner config.c cost.c plan.c scales.c sparse_config.c sparse_cost.c sparse_plan.c)
list(TRANSFORM planner PREPEND ${PROJECT_SOURCE_DIR}/src/cuda/)
add_executable(warpmul-host-tests ${groups} ${support} ${planner}
                                  ${harness}/harness.c ${harness}/memory.c ${harness}/numbers.c)
target_include_directories(warpmul-host-tests PRIVATE ${harness} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(warpmul-host-tests PRIVATE warpmul::static ${system_libraries})
target_compile_options(warpmul-host-tests PRIVATE -Wno-missing-field-initializers)

foreach(file ${groups})
  cmake_path(GET file STEM group)
  add_test(NAME host/${group} COMMAND warpmul-host-tests ${group})
endforeach()

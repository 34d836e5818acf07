# Test programs for libfastprob that need no Python, so that they can be cross-compiled and emulated.
cmake_minimum_required(VERSION 3.26)
project(fastprob_c_tests LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(FASTPROB_WERROR ON)
add_subdirectory(../../csrc csrc)

add_compile_options(-O1 -ffp-contract=off -Wall -Wextra -Werror)

add_executable(test_pool test_pool.c check.c)
target_link_libraries(test_pool PRIVATE fastprob)

file(GLOB families CONFIGURE_DEPENDS kernels/*.c)
add_executable(test_kernels test_kernels.c check.c ${families})
target_include_directories(test_kernels PRIVATE .)
target_link_libraries(test_kernels PRIVATE fastprob m)

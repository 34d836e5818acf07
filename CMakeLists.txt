cmake_minimum_required(VERSION 3.26)
project(fastprob LANGUAGES C)

if(NOT CMAKE_C_COMPILER_ID MATCHES "GNU|Clang" OR CMAKE_C_COMPILER_FRONTEND_VARIANT STREQUAL "MSVC")
  message(FATAL_ERROR "fastprob needs the vector extensions of GCC or Clang. On Windows, set CC=clang and "
                      "CMAKE_GENERATOR=Ninja.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(BUILD_SHARED_LIBS ON) # All bindings share one pool.
add_subdirectory(csrc)

# Free-threaded Python has no stable ABI, so its modules serve one version.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED') or 0)"
  OUTPUT_VARIABLE free_threaded OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
if(free_threaded)
  find_package(Python 3.14 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  add_compile_definitions(Py_GIL_DISABLED=1) # The headers on Windows leave this to the build.
else()
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule NumPy)
  set(stable_abi USE_SABI 3.11)
endif()

set(native_dir "${CMAKE_CURRENT_SOURCE_DIR}/src/fastprob/_native")
file(GLOB bindings CONFIGURE_DEPENDS "${native_dir}/*.pyx")
file(GLOB declarations CONFIGURE_DEPENDS "${native_dir}/*.pxd")
if(APPLE)
  set(CMAKE_INSTALL_RPATH "@loader_path")
else()
  set(CMAKE_INSTALL_RPATH "$ORIGIN")
endif()

foreach(binding IN LISTS bindings)
  cmake_path(GET binding STEM name)
  add_custom_command(
    OUTPUT "${name}.c"
    COMMAND Python::Interpreter -m cython -3 -I "${CMAKE_CURRENT_SOURCE_DIR}/src"
            -X boundscheck=False,wraparound=False,binding=False,freethreading_compatible=True
            "${binding}" -o "${name}.c"
    DEPENDS "${binding}" ${declarations}
    VERBATIM)
  python_add_library(${name} MODULE ${stable_abi} WITH_SOABI "${name}.c")
  target_link_libraries(${name} PRIVATE fastprob)
  target_include_directories(${name} PRIVATE ${Python_NumPy_INCLUDE_DIRS})
  # Without a target, NumPy's headers before 2.3 hide the allocator interface that outputs.pyx uses.
  target_compile_definitions(${name} PRIVATE NPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION
                                             NPY_TARGET_VERSION=NPY_2_0_API_VERSION)
  target_compile_options(${name} PRIVATE -O2)
  install(TARGETS ${name} DESTINATION fastprob/_native)
endforeach()
install(TARGETS fastprob LIBRARY DESTINATION fastprob/_native RUNTIME DESTINATION fastprob/_native)

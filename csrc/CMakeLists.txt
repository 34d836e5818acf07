# libfastprob: every kernel, and no Python. A file's ending says how often it is compiled:
#   *.c       once
#   *.tier.c  once per SIMD tier, with real = float
#   *.simd.c  once per SIMD tier and float type
file(GLOB_RECURSE plain_sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE tier_sources CONFIGURE_DEPENDS *.tier.c)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *.simd.c)
list(FILTER plain_sources EXCLUDE REGEX "\\.(tier|simd)\\.c$")

option(FASTPROB_WERROR "Treat C warnings as errors" OFF)
set(FASTPROB_ONLY_TIER "" CACHE STRING "For development: build just this tier, which the CPU must have")
option(FASTPROB_EMULATE_AVX512 "For tests: compile the AVX-512 tier and features to AVX2 code, with Clang and SIMDe" OFF)

# A build for the other kind of Mac names its target here, and CMAKE_SYSTEM_PROCESSOR stays the builder's.
set(architecture "${CMAKE_SYSTEM_PROCESSOR}")
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(architecture "${CMAKE_OSX_ARCHITECTURES}")
endif()
if(architecture MATCHES ";")
  message(FATAL_ERROR "fastprob builds for one architecture at a time, but CMAKE_OSX_ARCHITECTURES is "
                      "'${architecture}'. Set ARCHFLAGS to '-arch arm64' or '-arch x86_64'.")
endif()

# Keep in step with FP_EACH_TIER in runtime/dispatch.h.
if(architecture MATCHES "^(aarch64|arm64|ARM64)$")
  set(tiers neon)
else()
  set(tiers baseline avx2 avx512)
  set(flags_avx2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  if(FASTPROB_EMULATE_AVX512)
    set(flags_avx512 ${flags_avx2} -Wno-psabi -include "${CMAKE_CURRENT_LIST_DIR}/../tests/c/emulate_avx512.h")
  endif()
endif()
if(FASTPROB_ONLY_TIER)
  set(tiers ${FASTPROB_ONLY_TIER})
endif()

# No contraction: an FMA happens only where the source asks for one, which the error bounds rely on.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra $<$<BOOL:${FASTPROB_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
add_library(fastprob ${plain_sources})
# threadpoolctl finds the pool by this file name, also on Windows.
set_target_properties(fastprob PROPERTIES PREFIX lib WINDOWS_EXPORT_ALL_SYMBOLS ON)
set_source_files_properties(runtime/cpu.c PROPERTIES
  COMPILE_DEFINITIONS FP_EMULATE_AVX512=$<BOOL:${FASTPROB_EMULATE_AVX512}>)
target_include_directories(fastprob PUBLIC .)
set(only_tier $<$<BOOL:${FASTPROB_ONLY_TIER}>:FP_ONLY_TIER=${FASTPROB_ONLY_TIER}>)
target_compile_definitions(fastprob PUBLIC ${only_tier})
target_link_libraries(fastprob PRIVATE Threads::Threads $<$<PLATFORM_ID:Linux>:m>)
# Calls inside the library go straight to their targets.
target_link_options(fastprob PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)

function(add_variant tier bits)
  add_library(${tier}_f${bits} OBJECT ${ARGN})
  target_include_directories(${tier}_f${bits} PRIVATE .)
  target_compile_definitions(${tier}_f${bits} PRIVATE FP_TIER=${tier} FP_BITS=${bits} ${only_tier})
  target_compile_options(${tier}_f${bits} PRIVATE ${flags_${tier}})
  target_link_libraries(fastprob PRIVATE ${tier}_f${bits})
endfunction()

foreach(tier IN LISTS tiers)
  add_variant(${tier} 32 ${simd_sources} ${tier_sources})
  add_variant(${tier} 64 ${simd_sources})
endforeach()

# Compiles one file again, with real = float and with the flags of a tier and of a CPU feature (runtime/features.h). If the
# compiler lacks the feature's flag there is no such copy, and the tier's own does the work.
include(CheckCCompilerFlag)
function(add_feature_copy source tier feature flag)
  if(NOT tier IN_LIST tiers)
    return()
  endif()
  check_c_compiler_flag(${flag} compiler_has_${feature})
  if(NOT compiler_has_${feature})
    return()
  endif()
  if(FASTPROB_EMULATE_AVX512)
    set(flag "SHELL:-include \"${CMAKE_CURRENT_LIST_DIR}/../tests/c/emulate_features.h\"")
  endif()
  set(flags_${feature} ${flags_${tier}} ${flag} -DFP_FEATURE_COPY)
  if(NOT TARGET ${feature}_f32)
    add_variant(${feature} 32)
  endif()
  target_sources(${feature}_f32 PRIVATE ${source})
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_DEFINITIONS
               $<$<STREQUAL:$<TARGET_PROPERTY:NAME>,${tier}_f32>:FP_PREFERRED=${feature}>)
endfunction()

foreach(source blas/gemm_int8.tier.c neighbors/bounds/codes.tier.c)
  add_feature_copy(${source} avx2 avx_vnni -mavxvnni)
  add_feature_copy(${source} avx512 avx512_vnni -mavx512vnni)
  add_feature_copy(${source} neon dotprod -march=armv8.2-a+dotprod)
endforeach()
add_feature_copy(blas/macrokernel.simd.c avx512 avx512_bf16 -mavx512bf16)

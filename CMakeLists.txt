cmake_minimum_required(VERSION 3.25)
project(halfulp VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A tensor autodiff interpreter whose bits are defined by mathematics")

option(HALFULP_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(HALFULP_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

# Each layer may use only those before it.
halfulp_layer(tensor LINKS OpenSSL::Crypto TBB::tbb)
halfulp_layer(spec ABOVE tensor LINKS Boost::headers PkgConfig::halfulp_mpfr)
halfulp_layer(kernels ABOVE spec LINKS hwy::hwy)
# Only the instruction sets that `Kernels` names are compiled.
target_compile_definitions(halfulp_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)"
  HWY_COMPILE_ALL_ATTAINABLE)
halfulp_layer(ideal ABOVE spec LINKS PkgConfig::halfulp_mpfr)
halfulp_layer(emulated ABOVE kernels LINKS PkgConfig::halfulp_mpfr)
halfulp_layer(graph ABOVE kernels)
halfulp_layer(ops COLD ABOVE graph)
halfulp_layer(autodiff ABOVE ops)
halfulp_layer(engine ABOVE autodiff ideal emulated)

if(HALFULP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

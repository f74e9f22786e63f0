cmake_minimum_required(VERSION 3.25)
project(halfulp VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "A tensor autodiff interpreter whose bits are defined by mathematics")

option(HALFULP_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(HALFULP_PYTHON "Build the Python package, if there is a Python with nanobind" ${PROJECT_IS_TOP_LEVEL})
option(HALFULP_UNITY "Compile the files of each folder as one" ON)
option(HALFULP_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Dependencies.cmake)
# Headers alone, which users of the installed library do not need.
find_package(CLI11 REQUIRED)
include(cmake/Targets.cmake)

# Each layer may use only those that it is above.
halfulp_layer(tensor HEADERS dtype error limits numerics primitive tensor LINKS ICU::uc OpenSSL::Crypto TBB::tbb)
halfulp_layer(spec ABOVE tensor LINKS Boost::headers PkgConfig::halfulp_mpfr)
halfulp_layer(ideal ABOVE spec LINKS PkgConfig::halfulp_mpfr)
halfulp_layer(kernels ABOVE ideal LINKS hwy::hwy)
halfulp_layer(emulated ABOVE kernels LINKS Boost::headers hwy::hwy PkgConfig::halfulp_mpfr)
# Only the instruction sets that `Kernels` names are compiled. `scalar` is one lane under every compiler: the
# emulated vectors that Highway would take instead lose -0 and infinities when they reduce.
set_property(TARGET halfulp_kernels halfulp_emulated APPEND PROPERTY COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)"
  HWY_COMPILE_ALL_ATTAINABLE HWY_BROKEN_EMU128=1)
halfulp_layer(graph ABOVE kernels HEADERS graph network tape value)
halfulp_layer(ops COLD ABOVE graph HEADERS apply nn ops recipe)
# It calls the specialisations that the other files define, which C++ forbids ahead of them in one unit.
set_source_files_properties(src/ops/builtin.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
halfulp_layer(autodiff ABOVE ops)
halfulp_layer(engine ABOVE autodiff emulated HEADERS run)
halfulp_layer(onnx COLD ABOVE engine HEADERS binding LINKS onnx_proto)
halfulp_layer(io COLD ABOVE onnx HEADERS dump io LINKS Boost::json ICU::uc PkgConfig::halfulp_zip)
halfulp_layer(train ABOVE io HEADERS train)
halfulp_layer(render COLD ABOVE tensor HEADERS plot LINKS ICU::uc)
# Only its headers, which the installed package does not need.
find_package(cereal REQUIRED)
halfulp_layer(check ABOVE io render HEADERS check)
set_source_files_properties(src/check/regions/packing.cpp PROPERTIES COMPILE_DEFINITIONS HALFULP_VERSION="${PROJECT_VERSION}")
target_include_directories(halfulp_check SYSTEM PRIVATE $<TARGET_PROPERTY:cereal::cereal,INTERFACE_INCLUDE_DIRECTORIES>)
# Its loops over elements are plain enough for the compiler to put on vectors.
target_compile_options(halfulp_check PRIVATE "$<$<NOT:$<CONFIG:Debug>>:-ftree-vectorize;-fno-trapping-math>")
halfulp_layer(study COLD ABOVE check HEADERS study)
halfulp_layer(fuzz COLD ABOVE check HEADERS fuzz LINKS Boost::headers rapidcheck)
set_source_files_properties(src/fuzz/process.cpp PROPERTIES COMPILE_DEFINITIONS
  "BOOST_PROCESS_USE_STD_FS;BOOST_POSIX_HAS_VFORK")
halfulp_layer(cli COLD ABOVE check fuzz study LINKS CLI11::CLI11)
set_source_files_properties(src/cli/cli.cpp PROPERTIES COMPILE_DEFINITIONS HALFULP_VERSION="${PROJECT_VERSION}"
                                                       COMPILE_OPTIONS -O0)

halfulp_layer(c COLD SHARED ABOVE check HEADERS halfulp.h)
set_source_files_properties(src/c/boundary.cpp PROPERTIES COMPILE_DEFINITIONS HALFULP_VERSION="${PROJECT_VERSION}")
# Its users need no C++. It is never unloaded, since worker threads outlive its calls.
set_target_properties(halfulp_c PROPERTIES OUTPUT_NAME halfulp EXPORT_NAME c INTERFACE_COMPILE_FEATURES ""
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${PROJECT_SOURCE_DIR}/src/c/exports.map)
target_link_options(halfulp_c PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/c/exports.map LINKER:-z,nodelete LINKER:--as-needed)

target_sources(halfulp_cli PRIVATE fuzz/mutants.cpp)
target_include_directories(halfulp_cli PRIVATE fuzz)

add_executable(halfulp src/main.cpp)
halfulp_configure(halfulp)
target_link_libraries(halfulp PRIVATE halfulp_cli)

include(cmake/Python.cmake)
include(cmake/Package.cmake)

if(HALFULP_TESTS)
  foreach(example own_operation fashion_mnist summation_drift)
    add_executable(${example} examples/${example}.cpp)
    halfulp_configure(${example})
    target_compile_options(${example} PRIVATE -O1)
    target_link_libraries(${example} PRIVATE halfulp::halfulp z)
  endforeach()
  enable_testing()
  add_test(NAME own_operation COMMAND own_operation)
  set_tests_properties(own_operation PROPERTIES PASS_REGULAR_EXPRESSION "{10}.*{0.2, 1.4}.* 0 failures")

  add_executable(operations_table tools/operations_table.cpp tools/calls.cpp tools/formula.cpp tools/symbols.cpp)
  halfulp_configure(operations_table)
  target_compile_options(operations_table PRIVATE -O0)
  target_link_libraries(operations_table PRIVATE halfulp_fuzz fmt::fmt)
  # It draws every operation, so a record that is not complete fails the build.
  add_custom_command(TARGET operations_table POST_BUILD COMMAND operations_table > operations.md)
  add_test(NAME operations_table COMMAND operations_table ${PROJECT_SOURCE_DIR}/docs/operations.md)

  add_subdirectory(fuzz)
  add_subdirectory(tests)
  add_subdirectory(proofs)
endif()

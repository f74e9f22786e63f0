add_executable(fuzz_seeds EXCLUDE_FROM_ALL seeds.cpp)
halfulp_configure(fuzz_seeds)
target_link_libraries(fuzz_seeds PRIVATE halfulp_fuzz)

# It links under the asan preset, which instruments the library for libFuzzer.
add_executable(fuzz_parsers EXCLUDE_FROM_ALL parsers.cpp)
halfulp_configure(fuzz_parsers)
target_link_libraries(fuzz_parsers PRIVATE halfulp_check)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)

# These layers compare numbers and not a file's bytes, so libFuzzer need not hear of each comparison.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES fuzzer)
  foreach(layer spec ideal kernels emulated)
    target_compile_options(halfulp_${layer} PRIVATE -fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth)
  endforeach()
endif()

# The flags that every translation unit of the project needs. Contraction would change bits.
function(halfulp_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE
    -ffp-contract=off -fno-fast-math -fno-math-errno -fno-semantic-interposition
    # A project that sets no build type still gets fast kernels.
    $<$<STREQUAL:$<CONFIG>,>:-O2>
    -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
    # GCC 12 reports these inside correct uses of std::string, std::vector and std::optional.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overflow>
    # Clang objects to & on bools, which keeps a loop free of branches, and to the insides of libstdc++ 12's stable_sort.
    $<$<CXX_COMPILER_ID:Clang>:-Wno-bitwise-instead-of-logical -Wno-deprecated-declarations>
    $<$<BOOL:${HALFULP_WERROR}>:-Werror>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
endfunction()

# One folder of src/ as the static library halfulp_<name>. COLD marks code with no inner loops, which
# compiles in half the time at -O1.
function(halfulp_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "COLD" "" "ABOVE;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  add_library(halfulp_${name} STATIC ${sources})
  halfulp_configure(halfulp_${name})
  target_include_directories(halfulp_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  list(TRANSFORM layer_ABOVE PREPEND halfulp_)
  target_link_libraries(halfulp_${name} PUBLIC ${layer_ABOVE} PRIVATE fmt::fmt ${layer_LINKS})
  if(layer_COLD)
    target_compile_options(halfulp_${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
  endif()
endfunction()

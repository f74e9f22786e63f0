# Compiles each folder's files as one, since most of a file's time goes into the headers. So a name that is
# local to a file must be unique in its folder.
function(halfulp_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HALFULP_UNITY} UNITY_BUILD_MODE GROUP)
  # GCC takes the included files for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    # Highway compiles such a file once for each instruction set, by including it again.
    file(STRINGS ${source} includes_itself REGEX "foreach_target")
    if(NOT includes_itself)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# The flags that every translation unit of the project needs. Contraction would change bits.
function(halfulp_configure target)
  halfulp_unite(${target})
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE
    -ffp-contract=off -fno-fast-math -fno-math-errno -fno-semantic-interposition
    # A project that sets no build type still gets fast kernels.
    $<$<STREQUAL:$<CONFIG>,>:-O2>
    -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
    # A new enumerator must be given its meaning in each switch.
    -Werror=switch
    # GCC 12 reports these inside correct uses of std::string, std::vector and std::optional.
    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overflow>
    # Clang objects to & on bools, which keeps a loop free of branches, and to the insides of libstdc++ 12's stable_sort.
    $<$<CXX_COMPILER_ID:Clang>:-Wno-bitwise-instead-of-logical -Wno-deprecated-declarations>
    $<$<BOOL:${HALFULP_WERROR}>:-Werror>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
endfunction()

# The build fails if one of `files` includes what neither its layer nor one below that owns.
function(halfulp_check_includes name allowed files)
  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
  set(stamp ${PROJECT_BINARY_DIR}/${name}.includes)
  add_custom_command(OUTPUT ${stamp}
    COMMAND ${CMAKE_COMMAND} -DLAYER=${name} "-DALLOWED=${allowed}" "-DFILES=${files}" -DSTAMP=${stamp} -P ${script}
    DEPENDS ${files} ${script} COMMENT "Checking the includes of ${name}" VERBATIM)
  target_sources(halfulp_${name} PRIVATE ${stamp})
endfunction()

# One folder of src/ as the static library halfulp_<name>. HEADERS are its public ones. COLD marks code with no
# inner loops, which compiles in half the time at -O1. A SHARED layer is a shared library that holds those below it.
function(halfulp_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "COLD;SHARED" "" "ABOVE;HEADERS;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  set(kind STATIC)
  set(scope PUBLIC)
  if(layer_SHARED)
    set(kind SHARED)
    set(scope PRIVATE)
  endif()
  add_library(halfulp_${name} ${kind} ${sources})
  halfulp_configure(halfulp_${name})
  target_include_directories(halfulp_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  list(TRANSFORM layer_ABOVE PREPEND halfulp_)
  target_link_libraries(halfulp_${name} ${scope} ${layer_ABOVE} PRIVATE fmt::fmt ${layer_LINKS})

  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.hpp)
  set(allowed ${name})
  foreach(header IN LISTS layer_HEADERS)
    if(NOT header MATCHES "[.]h$")
      string(APPEND header .hpp)
    endif()
    list(APPEND allowed halfulp/${header})
    list(APPEND headers ${PROJECT_SOURCE_DIR}/include/halfulp/${header})
  endforeach()
  foreach(below IN LISTS layer_ABOVE)
    get_target_property(inherited ${below} HALFULP_MAY_INCLUDE)
    list(APPEND allowed ${inherited})
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_target_properties(halfulp_${name} PROPERTIES HALFULP_MAY_INCLUDE "${allowed}")
  halfulp_check_includes(${name} "${allowed}" "${sources};${headers}")

  if(layer_COLD)
    target_compile_options(halfulp_${name} PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
  endif()
endfunction()

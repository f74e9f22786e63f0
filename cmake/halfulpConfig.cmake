# For find_package(halfulp). With `COMPONENTS c` it gives halfulp::c alone, which needs no other package.
include(${CMAKE_CURRENT_LIST_DIR}/CTargets.cmake)
set(halfulp_c_FOUND TRUE)

foreach(component IN LISTS halfulp_FIND_COMPONENTS)
  if(NOT component STREQUAL "c" AND halfulp_FIND_REQUIRED_${component})
    set(halfulp_FOUND FALSE)
    set(halfulp_NOT_FOUND_MESSAGE "halfulp has no component ${component}; its only one is c")
  endif()
endforeach()

# The C++ libraries are static, so their users link what they depend on.
if(CMAKE_CXX_COMPILER_LOADED AND NOT halfulp_FIND_COMPONENTS AND NOT TARGET halfulp::halfulp)
  include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/Targets.cmake)
endif()

# For find_package(halfulp). The libraries are static, so their users link what they depend on.
if(NOT TARGET halfulp::halfulp)
  include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
  include(${CMAKE_CURRENT_LIST_DIR}/Targets.cmake)
endif()

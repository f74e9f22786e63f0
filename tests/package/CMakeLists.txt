# A user's project. It finds an installed halfulp, or with -DHALFULP_GIT=URL fetches and builds it.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(HALFULP_GIT)
  include(FetchContent)
  FetchContent_Declare(halfulp GIT_REPOSITORY ${HALFULP_GIT} GIT_TAG ${HALFULP_TAG})
  FetchContent_MakeAvailable(halfulp)
else()
  find_package(halfulp 0.1 REQUIRED)
endif()

add_executable(outside outside.cpp)
target_link_libraries(outside PRIVATE halfulp::halfulp)

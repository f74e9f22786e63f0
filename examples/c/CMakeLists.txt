cmake_minimum_required(VERSION 3.25)
project(check_dump LANGUAGES C)

find_package(halfulp 0.1 REQUIRED COMPONENTS c)

add_executable(check_dump check_dump.c)
target_link_libraries(check_dump PRIVATE halfulp::c)

# `./dev ggml` builds and runs this. It needs the prefixes of halfulp and of ggml in CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.25)
project(judge_ggml LANGUAGES C CXX)

find_package(halfulp 0.1 REQUIRED COMPONENTS c)
find_package(ggml REQUIRED)

add_executable(judge_ggml graphs.cpp judge.cpp main.cpp node.cpp operations.cpp reference.cpp witness.cpp)
target_compile_features(judge_ggml PRIVATE cxx_std_20)
target_compile_options(judge_ggml PRIVATE -O1 -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
target_include_directories(judge_ggml SYSTEM PRIVATE ${GGML_INCLUDE_DIR})
target_link_libraries(judge_ggml PRIVATE halfulp::c ggml::ggml)
# A conda prefix has its own oneTBB, which the linker would test against the system's older C++ library.
target_link_options(judge_ggml PRIVATE LINKER:--allow-shlib-undefined)

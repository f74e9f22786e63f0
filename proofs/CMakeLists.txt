# Prints parts of the library as Coq files. proofs/run builds it.
file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/printer/*.cpp)
add_executable(proof_printer EXCLUDE_FROM_ALL ${sources})
halfulp_configure(proof_printer)
target_compile_options(proof_printer PRIVATE -O0)
target_link_libraries(proof_printer PRIVATE halfulp_engine fmt::fmt)
set_target_properties(proof_printer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

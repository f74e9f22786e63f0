# The extension module. In an ordinary build it leaves an importable package in <build>/python.
nanobind_add_module(halfulp_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN halfulp
  module.cpp tensors.cpp recording.cpp operations.cpp inspection.cpp running.cpp files.cpp judging.cpp
  fuzzing.cpp lending.cpp pickles.cpp progress.cpp studying.cpp training.cpp)
halfulp_configure(halfulp_python)
target_compile_definitions(halfulp_python PRIVATE HALFULP_VERSION="${PROJECT_VERSION}")
target_link_libraries(halfulp_python PRIVATE halfulp_cli halfulp_train)
# The layers' symbols stay private, so that they can neither take nor give way to those of torch or onnx.
target_link_options(halfulp_python PRIVATE LINKER:--exclude-libs,ALL)

set(package ${PROJECT_BINARY_DIR}/python/halfulp)
file(MAKE_DIRECTORY ${package})
set_target_properties(halfulp_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

add_executable(operations_stub ${PROJECT_SOURCE_DIR}/tools/operations_stub.cpp ${PROJECT_SOURCE_DIR}/tools/calls.cpp)
halfulp_configure(operations_stub)
target_compile_options(operations_stub PRIVATE -O0)
target_link_libraries(operations_stub PRIVATE halfulp_ops halfulp_autodiff fmt::fmt)
add_custom_command(OUTPUT ${package}/ops.pyi
  COMMAND operations_stub > ops.pyi
  COMMAND ${CMAKE_COMMAND} -E rename ops.pyi ${package}/ops.pyi
  DEPENDS operations_stub)
add_custom_target(halfulp_python_stub DEPENDS ${package}/ops.pyi)
add_dependencies(halfulp_python halfulp_python_stub)

if(SKBUILD)
  install(FILES ${package}/ops.pyi DESTINATION halfulp COMPONENT python)
  install(TARGETS halfulp_python LIBRARY DESTINATION halfulp COMPONENT python)
  return()
endif()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/halfulp halfulp/[!.]*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/halfulp/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

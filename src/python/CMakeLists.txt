# The extension module. In an ordinary build it leaves an importable package in <build>/python.
nanobind_add_module(halfulp_python NB_SUPPRESS_WARNINGS NB_DOMAIN halfulp
  module.cpp tensors.cpp recording.cpp operations.cpp inspection.cpp running.cpp files.cpp judging.cpp
  fuzzing.cpp)
halfulp_configure(halfulp_python)
target_compile_definitions(halfulp_python PRIVATE HALFULP_VERSION="${PROJECT_VERSION}")
target_link_libraries(halfulp_python PRIVATE halfulp_cli)
# The layers' symbols stay private, so that they can neither take nor give way to those of torch or onnx.
target_link_options(halfulp_python PRIVATE LINKER:--exclude-libs,ALL)

set(package ${PROJECT_BINARY_DIR}/python/halfulp)
set_target_properties(halfulp_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS halfulp_python LIBRARY DESTINATION halfulp COMPONENT python)
  return()
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/halfulp halfulp/[!.]*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/halfulp/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

# The Python package is built when the interpreter given as Python_EXECUTABLE has nanobind. By default that is
# the one in .venv, if there is one.
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
if(NOT HALFULP_PYTHON OR NOT Python_EXECUTABLE)
  return()
endif()

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(nanobind_ROOT OR SKBUILD)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
  find_package(nanobind CONFIG REQUIRED)
  add_subdirectory(src/python)
else()
  message(STATUS "${Python_EXECUTABLE} has no nanobind, so the Python package is not built")
endif()

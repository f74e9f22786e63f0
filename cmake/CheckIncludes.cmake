# cmake -DLAYER=name -DALLOWED=list -DFILES=list -DSTAMP=path -P CheckIncludes.cmake
# Fails on an include of the project's that is not allowed: a folder of src/, or a public header.
cmake_minimum_required(VERSION 3.25)

foreach(file IN LISTS FILES)
  file(STRINGS ${file} lines REGEX "^#include (<halfulp/|\"[a-z_]+/)")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#include .(halfulp/[a-z_.]+|[a-z_]+).*" "\\1" used "${line}")
    if(file MATCHES "/include/halfulp/[^/]+$" AND NOT used MATCHES "^halfulp/")
      message(FATAL_ERROR "${file}: ${line}: a public header cannot include a private one")
    elseif(NOT used IN_LIST ALLOWED)
      message(FATAL_ERROR "${file}: ${line}: the layer ${LAYER} is not above that; see docs/architecture.md")
    endif()
  endforeach()
endforeach()
file(TOUCH ${STAMP})

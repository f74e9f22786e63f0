# halfulp::halfulp and halfulp::c, for add_subdirectory, FetchContent and find_package; the install rules; and CPack.
add_library(halfulp_library INTERFACE)
add_library(halfulp::halfulp ALIAS halfulp_library)
set_target_properties(halfulp_library PROPERTIES EXPORT_NAME halfulp)
target_link_libraries(halfulp_library INTERFACE halfulp_fuzz halfulp_study halfulp_train)
add_library(halfulp::c ALIAS halfulp_c)

# Inside another project, only what that project links is built. A Python wheel has rules of its own.
if(NOT PROJECT_IS_TOP_LEVEL)
  set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL TRUE)
  return()
elseif(SKBUILD)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/halfulp)

# The library, and each layer that it reaches.
set(pending halfulp_library)
set(exported)
while(pending)
  list(POP_FRONT pending target)
  list(APPEND exported ${target})
  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  list(FILTER links INCLUDE REGEX "^halfulp_")
  list(APPEND pending ${links})
endwhile()
list(REMOVE_DUPLICATES exported)

# Building the program is then enough to install.
add_dependencies(halfulp halfulp_c ${exported})
install(TARGETS halfulp)
install(TARGETS ${exported} EXPORT halfulp ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/halfulp)
install(DIRECTORY include/halfulp TYPE INCLUDE)
install(DIRECTORY docs/ TYPE DOC)
install(EXPORT halfulp NAMESPACE halfulp:: FILE Targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(halfulpConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/halfulpConfig.cmake cmake/Dependencies.cmake ${PROJECT_BINARY_DIR}/halfulpConfigVersion.cmake
        DESTINATION ${package_folder})

install(TARGETS halfulp_c EXPORT halfulp_c)
install(EXPORT halfulp_c NAMESPACE halfulp:: FILE CTargets.cmake DESTINATION ${package_folder})
# Relative to the .pc file, so that the prefix can be moved.
file(RELATIVE_PATH headers_from_pc ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/halfulp.pc.in halfulp.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/halfulp.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME halfulp-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "/[.]venv/" "^${PROJECT_SOURCE_DIR}/build")
include(CPack)

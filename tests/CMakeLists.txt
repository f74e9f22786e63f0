find_package(GTest REQUIRED)

# The .cpp files of tests/<name> as the program test_<name>. Test code is not optimised: the time goes into
# the library, and the build is far shorter.
function(halfulp_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${name}/*.cpp)
  add_executable(test_${name} ${sources})
  halfulp_configure(test_${name})
  target_compile_options(test_${name} PRIVATE -O0)
  target_include_directories(test_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(test_${name} PRIVATE ${ARGN} fmt::fmt GTest::gtest_main rapidcheck)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

halfulp_test(tensor halfulp_tensor PkgConfig::halfulp_mpfr)
halfulp_test(spec halfulp_spec Boost::headers PkgConfig::halfulp_mpfr)
halfulp_test(elementwise halfulp_kernels PkgConfig::halfulp_mpfr)
halfulp_test(intervals halfulp_ideal PkgConfig::halfulp_mpfr)
halfulp_test(emulated halfulp_emulated Boost::headers)
halfulp_test(numerics halfulp_engine)
halfulp_test(study halfulp_study)
halfulp_test(sums halfulp_kernels)
halfulp_test(engine halfulp_engine)
halfulp_test(attention halfulp_io)
halfulp_test(ops halfulp_io)
halfulp_test(fuzz halfulp_fuzz)
halfulp_test(onnx halfulp_onnx)
halfulp_test(io halfulp_io)
halfulp_test(train halfulp_train)
halfulp_test(check halfulp_check)
halfulp_test(library halfulp::halfulp)
halfulp_test(c halfulp::c)

# tests/package builds this outside the checkout. Here it only gives the linter its flags.
add_executable(outside EXCLUDE_FROM_ALL package/outside.cpp)
halfulp_configure(outside)
target_link_libraries(outside PRIVATE halfulp::halfulp)

# Too slow for ctest: `./dev exhaustive` builds and runs it.
add_executable(exhaustive EXCLUDE_FROM_ALL exhaustive/main.cpp exhaustive/reference.cpp)
halfulp_configure(exhaustive)
target_link_libraries(exhaustive PRIVATE halfulp_kernels fmt::fmt PkgConfig::halfulp_mpfr)

# `./dev rounding` runs it for longer.
file(GLOB sources CONFIGURE_DEPENDS rounding/*.cpp)
add_executable(rounding ${sources})
halfulp_configure(rounding)
target_compile_options(rounding PRIVATE -O1)
target_link_libraries(rounding PRIVATE halfulp_fuzz fmt::fmt)
add_test(NAME rounding COMMAND rounding 30000 jobs=1)

add_executable(digests digests/main.cpp)
halfulp_configure(digests)
target_link_libraries(digests PRIVATE halfulp_fuzz halfulp_train)
add_test(NAME digests COMMAND digests ${CMAKE_CURRENT_SOURCE_DIR}/data/digests.txt)

# The longest start first, so that none is left to run alone.
set_tests_properties(fuzz rounding digests elementwise PROPERTIES COST 100)

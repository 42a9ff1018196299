# Stops the build with each way to get what is `missing`.
function(fail_without missing)
  set(routes "")
  if(NOT SKBUILD)  # pip shows them after any failure
    file(READ ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../pyproject.toml project)
    string(REGEX REPLACE ".*after-failure = \"\"\"([^\"]*).*" "\\1" routes "${project}")
  endif()
  message(FATAL_ERROR "Not found: ${missing}.${routes}")
endfunction()

# project() would stop first, and give no advice.
if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND NOT DEFINED ENV{CXX})
  find_program(any_compiler NAMES c++ CC g++ clang++ icpx nvc++ NO_CACHE)
  if(NOT any_compiler)
    fail_without("a C++ compiler. If there is one, name it in CXX")
  endif()
endif()

# A library that needs libstdc++.so may be the first to load it, and so decide which one the whole job gets. With
# LAYERMEM_STATIC_LIBSTDCXX each has a hidden copy instead. That is no use if Abseil is shared, and loads it anyway.
include(CheckLinkerFlag)
include(CMakeDependentOption)

get_target_property(abseil_type absl::strings TYPE)
if(NOT LAYERMEM_SANITIZE)
  check_linker_flag(CXX -l:libstdc++.a LAYERMEM_HAS_STATIC_LIBSTDCXX)
endif()
cmake_dependent_option(LAYERMEM_STATIC_LIBSTDCXX "Give each library a hidden copy of libstdc++" ON
  "LAYERMEM_HAS_STATIC_LIBSTDCXX;abseil_type STREQUAL STATIC_LIBRARY" OFF)

add_library(layermem_runtime OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/src/runtime/runtime.cpp)
target_include_directories(layermem_runtime PRIVATE ${PROJECT_SOURCE_DIR}/include)

# For everything that is installed.
function(link_runtime target)
  # With a RUNPATH the loader would pass over the program's RPATH, and give a conda program the system's libraries.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  if(NOT LAYERMEM_STATIC_LIBSTDCXX)
    return()
  endif()
  set(shared_with_job _Znwm _ZdlPv _ZdlPvm __cxa_get_globals __cxa_get_globals_fast _ZSt15get_new_handlerv
    _ZSt13get_terminatev _ZSt9terminatev)
  list(TRANSFORM shared_with_job PREPEND LINKER:--wrap=)
  # Constructors run in this order: that of the reserve for exceptions, runtime.cpp's, and then the target's.
  set(first LINKER:-u,__cxa_allocate_exception -l:libstdc++.a $<TARGET_OBJECTS:layermem_runtime>)
  target_link_options(${target} PRIVATE ${first} ${shared_with_job} -static-libstdc++ LINKER:--exclude-libs,ALL,--gc-sections)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
  add_dependencies(${target} layermem_runtime)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS $<TARGET_OBJECTS:layermem_runtime>)
  set_target_properties(${target} PROPERTIES INSTALL_REMOVE_ENVIRONMENT_RPATH ON)  # conda's compilers add their own
endfunction()

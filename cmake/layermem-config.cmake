# find_package(layermem [COMPONENTS malloc mpi torch torch_cuda]) gives layermem::layermem, layermem::cli, and a
# target for each component. layermem::mpi is there only if it was built.
include(${CMAKE_CURRENT_LIST_DIR}/layermem-targets.cmake)

if(TARGET layermem::mpi)
  find_package(MPI QUIET)
  if(TARGET MPI::MPI_CXX)
    set_property(TARGET layermem::mpi APPEND PROPERTY INTERFACE_LINK_LIBRARIES MPI::MPI_CXX)
  elseif(TARGET MPI::MPI_C)
    set_property(TARGET layermem::mpi APPEND PROPERTY INTERFACE_LINK_LIBRARIES MPI::MPI_C)
  endif()
endif()

foreach(component IN LISTS layermem_FIND_COMPONENTS)
  if(TARGET layermem::${component})
    set(layermem_${component}_FOUND TRUE)
  elseif(layermem_FIND_REQUIRED_${component})
    set(layermem_FOUND FALSE)
    set(layermem_NOT_FOUND_MESSAGE "this layermem was built without the component ${component}")
  endif()
endforeach()

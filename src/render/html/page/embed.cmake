# Writes html_files.hpp, with the page's files as literals. It runs when CMake configures, so that linters have it too.
function(literals_of result)
  set(literals "")
  foreach(name IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/${name})
    file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} text)
    string(APPEND literals "${comma}R\"file(${text})file\"")
    set(comma ",\n")
  endforeach()
  set(${result} "${literals}" PARENT_SCOPE)
endfunction()

literals_of(page page.html)
literals_of(style page.css)
literals_of(scripts
  common.js chart.js model.js summary.js timeline_plot.js timeline.js icicle.js table.js
  blocks.js segments.js heat.js grid.js trend.js main.js)
configure_file(${CMAKE_CURRENT_LIST_DIR}/files.hpp.in ${CMAKE_CURRENT_BINARY_DIR}/generated/html_files.hpp @ONLY)

# The `gpushim` executable, and the programs with which its selftest stages faults. None of this is ever preloaded.

# Python's extension links the commands' work, without their command lines.
gpushim_sources(tools_sources commands)
set(command_sources ${tools_sources})
list(FILTER command_sources INCLUDE REGEX "/commands/(cli/[^/]+|[^/]+/command|scan/table)\\.cpp$")
list(REMOVE_ITEM tools_sources ${command_sources})
add_library(gpushim_tools STATIC ${tools_sources})
target_link_libraries(gpushim_tools PUBLIC gpushim_explain gpushim_evidence)
file(RELATIVE_PATH libdir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(SOURCE csrc/base/installation.cpp PROPERTY COMPILE_DEFINITIONS GPUSHIM_LIBDIR="${libdir}"
             GPUSHIM_PYTHON_VERSION="${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}")

file(READ python/gpushim/_inside.py python_helper)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS python/gpushim/_inside.py)
file(CONFIGURE OUTPUT generated/python_helper.inc CONTENT "R\"PYTHON(@python_helper@)PYTHON\"" @ONLY)
target_include_directories(gpushim_tools PRIVATE "${PROJECT_BINARY_DIR}/generated")

add_executable(gpushim_command ${command_sources})
set_target_properties(gpushim_command PROPERTIES OUTPUT_NAME gpushim)
target_link_libraries(gpushim_command PRIVATE gpushim_tools)
gpushim_self_contained(gpushim_command)

add_library(stand_in_driver SHARED csrc/selftest/stand_in_driver.cpp csrc/selftest/stand_in_images.cpp)
set_target_properties(stand_in_driver PROPERTIES PREFIX lib OUTPUT_NAME cuda SUFFIX .so.1)
target_link_libraries(stand_in_driver PRIVATE gpushim_common)
target_link_options(stand_in_driver PRIVATE LINKER:-Bsymbolic)  # as the real one is
gpushim_self_contained(stand_in_driver "${PROJECT_SOURCE_DIR}/csrc/selftest/exports.map")

add_library(stand_in_allocator SHARED csrc/selftest/stand_in_allocator.cpp)
# Without "malloc" in its name it would pass for a library that has jemalloc linked in, which cannot be healed.
set_target_properties(stand_in_allocator PROPERTIES OUTPUT_NAME stand_in_malloc)
add_library(faulty_plugin MODULE csrc/selftest/faulty_plugin.cpp)
target_link_libraries(faulty_plugin PRIVATE stand_in_allocator)
set_target_properties(faulty_plugin PROPERTIES INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
add_executable(faulty_program csrc/selftest/faulty_program.cpp)
target_include_directories(faulty_program PRIVATE csrc)
target_link_libraries(faulty_program PRIVATE ${CMAKE_DL_LIBS})
foreach(target stand_in_allocator faulty_plugin faulty_program)
  gpushim_self_contained(${target})
endforeach()

set(selftest_targets stand_in_driver stand_in_allocator faulty_plugin faulty_program)
set_target_properties(${selftest_targets} PROPERTIES LIBRARY_OUTPUT_DIRECTORY selftest RUNTIME_OUTPUT_DIRECTORY selftest)

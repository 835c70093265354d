cmake_minimum_required(VERSION 3.20)

file(STRINGS python/gpushim/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(gpushim VERSION ${version} LANGUAGES CXX)

option(GPUSHIM_PYTHON "Build the Python package" OFF)
option(GPUSHIM_TESTS "Build the unit tests and the benchmark" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections)

# A shared libstdc++ would force the system's copy on the host, and a conda library loaded later would fail on it.
function(gpushim_self_contained target)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections,--as-needed
                                        LINKER:--exclude-libs,ALL)
  if(ARGC GREATER 1)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${ARGV1}")
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${ARGV1}")
  endif()
endfunction()

function(gpushim_sources variable)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/csrc/")
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# What the core and the offline tools share.
gpushim_sources(common_sources base elf image findings options system)
add_library(gpushim_common STATIC ${common_sources})
target_include_directories(gpushim_common PUBLIC csrc)
target_link_libraries(gpushim_common PUBLIC ${CMAKE_DL_LIBS} pthread)

gpushim_sources(core_sources journal loader driver guards core)
add_library(gpushim SHARED ${core_sources})
target_include_directories(gpushim PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>")
target_compile_definitions(gpushim PRIVATE GPUSHIM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpushim PRIVATE gpushim_common)
gpushim_self_contained(gpushim "${PROJECT_SOURCE_DIR}/csrc/core/exports.map")
# nodelete: the driver's symbol table points into the core for good.
target_link_options(gpushim PRIVATE LINKER:-z,nodelete,-z,defs)
# Most of what a preload costs a short process is mapping and faulting in its pages.
target_compile_options(gpushim PRIVATE $<$<CONFIG:Release>:-Os>)
target_link_options(gpushim PRIVATE LINKER:-z,noseparate-code)
# But one of these wrappers runs before each kernel launch.
set_source_files_properties(csrc/driver/hooks.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

if(GPUSHIM_PYTHON)
  include(cmake/python.cmake)
  include(cmake/scanner.cmake)
  target_link_options(stand_in_driver PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/selftest/exports.map")
endif()
include(cmake/install.cmake)
if(GPUSHIM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

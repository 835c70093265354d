cmake_minimum_required(VERSION 3.20)

file(STRINGS python/gpushim/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(gpushim VERSION ${version} LANGUAGES CXX)

option(GPUSHIM_PYTHON "Build the Python package" OFF)
option(GPUSHIM_TESTS "Build the unit tests" OFF)
set(GPUSHIM_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
# Most of a file's time goes on the standard library's headers and templates, so files are compiled in groups.
option(CMAKE_UNITY_BUILD "" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Most of what a preload costs a short process is mapping and faulting in its pages. It also compiles sooner.
set(CMAKE_CXX_FLAGS_RELEASE "-Os -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
add_compile_options(-Wall -Wextra -ffunction-sections -fdata-sections)
# The core's state then shares its pages with its data. A page of .bss faults twice: at its first read and first write.
add_compile_options(-fno-zero-initialized-in-bss)
if(GPUSHIM_SANITIZE)
  add_compile_options(-fsanitize=${GPUSHIM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${GPUSHIM_SANITIZE})
endif()

# A shared libstdc++ would force the system's copy on the host, and a conda library loaded later would fail on it.
function(gpushim_self_contained target)
  if(NOT GPUSHIM_SANITIZE MATCHES "address")  # which throws through the shared one
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
  target_link_options(${target} PRIVATE LINKER:--gc-sections,--as-needed LINKER:--exclude-libs,ALL)
  if(ARGC GREATER 1)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${ARGV1}")
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${ARGV1}")
  endif()
endfunction()

function(gpushim_sources variable)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/csrc/")
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARGN})
  if(NOT sources)
    message(FATAL_ERROR "no file matches ${ARGN}")
  endif()
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# A library for each layer of csrc/. The linker drops what a program does not use.
function(gpushim_layer name kind)
  gpushim_sources(sources ${ARGN})
  add_library(${name} ${kind} ${sources})
endfunction()

gpushim_layer(gpushim_common STATIC base formats model)
target_include_directories(gpushim_common PUBLIC csrc)
target_compile_definitions(gpushim_common PUBLIC GPUSHIM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gpushim_common PUBLIC ${CMAKE_DL_LIBS} pthread)

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS csrc/*.cpp csrc/*.h)
add_custom_command(OUTPUT layers.checked DEPENDS ${all_sources} cmake/check_layers.cmake VERBATIM
                   COMMAND "${CMAKE_COMMAND}" "-DSOURCES=${PROJECT_SOURCE_DIR}/csrc"
                           -P "${PROJECT_SOURCE_DIR}/cmake/check_layers.cmake"
                   COMMAND "${CMAKE_COMMAND}" -E touch layers.checked)
add_custom_target(check_layers ALL DEPENDS layers.checked)

gpushim_layer(gpushim_evidence STATIC machine packages)
gpushim_layer(gpushim_explain STATIC explain)
target_link_libraries(gpushim_evidence PUBLIC gpushim_common)
target_link_libraries(gpushim_explain PUBLIC gpushim_common)

# The core without its entry points, which the unit tests link too.
gpushim_sources(live_sources preload)
gpushim_sources(core_sources preload/core)
list(REMOVE_ITEM live_sources ${core_sources})
add_library(gpushim_live OBJECT ${live_sources})
target_link_libraries(gpushim_live PUBLIC gpushim_common)

add_library(gpushim SHARED ${core_sources})
target_include_directories(gpushim PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include>")
target_link_libraries(gpushim PRIVATE gpushim_live)
gpushim_self_contained(gpushim "${PROJECT_SOURCE_DIR}/csrc/preload/core/exports.map")
# nodelete: the driver's symbol table points into the core for good.
target_link_options(gpushim PRIVATE LINKER:-z,nodelete,-z,defs)
target_link_options(gpushim PRIVATE LINKER:-z,noseparate-code)
# Type information is relocated at every start, and the core uses none.
foreach(target gpushim gpushim_live)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-fno-rtti>)
endforeach()
add_custom_command(TARGET gpushim POST_BUILD VERBATIM
                   COMMAND sh "${PROJECT_SOURCE_DIR}/cmake/weaken_imports.sh" "${CMAKE_READELF}" "$<TARGET_FILE:gpushim>")
# It defines what the standard headers declare otherwise. Its large reserve stays in .bss, untouched by a healthy job.
set_source_files_properties(csrc/preload/core/exceptions.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                            COMPILE_OPTIONS -fzero-initialized-in-bss)

include(GNUInstallDirs)
if(GPUSHIM_PYTHON)
  find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
include(cmake/tools.cmake)
if(GPUSHIM_PYTHON)
  include(cmake/python.cmake)
endif()
include(cmake/install.cmake)
if(GPUSHIM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

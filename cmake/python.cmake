# The Python package's native parts. They are also laid out under python/ in the build directory, beside links to the
# Python sources, so that PYTHONPATH=build/python runs the package without installing it.

find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_hint
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 CONFIG REQUIRED HINTS "${pybind11_hint}")

function(gpushim_ship folder)
  set(place "${PROJECT_BINARY_DIR}/python/${folder}")
  set_target_properties(${ARGN} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${place}" RUNTIME_OUTPUT_DIRECTORY "${place}")
  install(TARGETS ${ARGN} DESTINATION "${folder}" COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

function(gpushim_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_link_libraries(${name} PRIVATE pybind11::headers)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-Os>)
  # Modules with the same tag share pybind11's registry. These have a libstdc++ of their own, so they must not.
  target_compile_definitions(${name} PRIVATE PYBIND11_COMPILER_TYPE="_gpushim${name}")
  gpushim_self_contained(${name} "${PROJECT_SOURCE_DIR}/python/native/exports.map")
  gpushim_ship(gpushim ${name})
endfunction()

gpushim_module(_core python/native/core_module.cpp)
target_include_directories(_core PRIVATE csrc/include)
gpushim_module(_offline python/native/offline_module.cpp python/native/convert.cpp)
target_link_libraries(_offline PRIVATE gpushim_common)
gpushim_ship(gpushim/lib gpushim)

add_library(stand_in_driver SHARED csrc/selftest/stand_in_driver.cpp csrc/selftest/stand_in_images.cpp)
set_target_properties(stand_in_driver PROPERTIES PREFIX lib OUTPUT_NAME cuda SUFFIX .so.1)
target_link_libraries(stand_in_driver PRIVATE gpushim_common)
target_link_options(stand_in_driver PRIVATE LINKER:-Bsymbolic)  # as the real one is

add_library(stand_in_allocator SHARED csrc/selftest/stand_in_allocator.cpp)
add_library(faulty_plugin MODULE csrc/selftest/faulty_plugin.cpp)
target_link_libraries(faulty_plugin PRIVATE stand_in_allocator)
set_target_properties(faulty_plugin PROPERTIES INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
add_executable(faulty_program csrc/selftest/faulty_program.cpp)
target_include_directories(faulty_program PRIVATE csrc)
target_link_libraries(faulty_program PRIVATE ${CMAKE_DL_LIBS})
foreach(target stand_in_driver stand_in_allocator faulty_plugin faulty_program)
  gpushim_self_contained(${target})
  gpushim_ship(gpushim/lib/selftest ${target})
endforeach()

file(GLOB python_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" python/gpushim/* python/*.py)
list(FILTER python_sources EXCLUDE REGEX "__pycache__|\\.so$|/lib$")  # an editable install leaves the last two
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/python/gpushim")
foreach(source ${python_sources})
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${source}" "${PROJECT_BINARY_DIR}/${source}" SYMBOLIC)
endforeach()

# The Python package's native parts. The package is laid out as a prefix is, with its own bin and lib. It is also laid out
# under python/ in the build directory, beside links to the Python sources, so that PYTHONPATH runs it uninstalled.

execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_hint
                OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(pybind11 CONFIG REQUIRED HINTS "${pybind11_hint}")

# The component `python` is what a wheel holds.
function(gpushim_ship folder)
  set(place "${PROJECT_BINARY_DIR}/python/${folder}")
  set_target_properties(${ARGN} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${place}" RUNTIME_OUTPUT_DIRECTORY "${place}")
  install(TARGETS ${ARGN} DESTINATION "${folder}" COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

function(gpushim_module name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_link_libraries(${name} PRIVATE pybind11::headers)
  # Modules with the same tag share pybind11's registry. These have a libstdc++ of their own, so they must not.
  target_compile_definitions(${name} PRIVATE PYBIND11_COMPILER_TYPE="_gpushim${name}")
  gpushim_self_contained(${name} "${PROJECT_SOURCE_DIR}/python/native/exports.map")
  gpushim_ship(gpushim ${name})
endfunction()

gpushim_module(_core python/native/core_module.cpp)
target_include_directories(_core PRIVATE csrc/include)
gpushim_module(_tools python/native/tools_module.cpp python/native/convert.cpp)
target_link_libraries(_tools PRIVATE gpushim_tools)
gpushim_ship(gpushim/bin gpushim_command)
gpushim_ship(gpushim/lib gpushim)
gpushim_ship(gpushim/lib/selftest ${selftest_targets})
# Through this, the build directory's executable reaches the package, as a prefix's does. A wheel has pip's instead.
set(bin_to_python_package ../..)
configure_file(packaging/gpushim-python.in python/gpushim/bin/gpushim-python @ONLY)

file(GLOB python_sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" python/gpushim/* python/*.py)
list(FILTER python_sources EXCLUDE REGEX "__pycache__|\\.so$|/lib$|/bin$")  # an editable install leaves the last three
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/python/gpushim")
foreach(source ${python_sources})
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${source}" "${PROJECT_BINARY_DIR}/${source}" SYMBOLIC)
endforeach()

# Fails the build if a folder of csrc/ includes one that it may not. Run as `cmake -DSOURCES=csrc -P this`.

set(base_may_include base)
set(formats_may_include base formats)
set(model_may_include base formats model)
foreach(layer preload machine packages explain selftest)
  set(${layer}_may_include ${model_may_include} ${layer})
endforeach()
set(commands_may_include ${model_may_include} machine packages explain commands)

file(GLOB_RECURSE files RELATIVE "${SOURCES}" "${SOURCES}/*.h" "${SOURCES}/*.cpp")
foreach(file ${files})
  string(REGEX MATCH "^[^/]+" layer "${file}")
  file(STRINGS "${SOURCES}/${file}" includes REGEX "^ *# *include *[\"<][^/]+/")
  foreach(line ${includes})
    string(REGEX MATCH "[\"<]([^/]+)/" unused "${line}")
    set(included "${CMAKE_MATCH_1}")
    list(FIND ${layer}_may_include "${included}" place)
    # Anyone may include the public header.
    if(place EQUAL -1 AND IS_DIRECTORY "${SOURCES}/${included}" AND NOT included STREQUAL "include")
      message(SEND_ERROR "csrc/${file}: ${layer}/ may not include ${included}/: ${line}")
    endif()
  endforeach()
endforeach()

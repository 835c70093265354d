package = "gpushim"
version = "scm-1"
source = { url = "git+file://." }
description = {
  summary = "Survives CUDA start-up faults, and names the file behind kernel-image and allocator errors",
}
supported_platforms = { "linux" }
dependencies = { "lua >= 5.1" }

-- The rock brings its own core, which lies beside the module. It builds from this folder or from the one above.
build = {
  type = "command",
  build_command = [[
    cmake -S "`test -d csrc && echo . || echo ..`" -B build/luarocks -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON &&
    cmake --build build/luarocks --parallel "`nproc`"]],
  install = {
    lua = { gpushim = "build/luarocks/lua/gpushim.lua" },
    lib = {
      ["gpushim.native"] = "build/luarocks/lua/gpushim/native.so",
      ["gpushim.libgpushim"] = "build/luarocks/libgpushim.so",
    },
  },
}

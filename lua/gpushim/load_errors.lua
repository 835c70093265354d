-- Adds the cause to the error of a library that did not load, in `require`, `package.loadlib` and `ffi.load`.

local native = require "gpushim.native"
local command = require "gpushim.command"
local unpack = table.unpack or unpack

local load_errors = {}

-- Cached by message, since a program may probe for one library again and again.
local explanations = {}

local function with_cause(message, library)
  if type(message) ~= "string" or not message:find("%.so[.%d]*: ") then return message end
  -- The library is absent, or is no Lua module. Programs probe for both, and Lua's words are plain enough.
  local absent = library:match("[^/]*$") .. ": cannot open shared object file"
  if message:find(absent, 1, true) or message:find("undefined symbol: luaopen_", 1, true) then return message end
  local key = library .. message
  if not explanations[key] then
    local executable, loaded = command.process_files()
    local words = { "explain", executable, message, library, unpack(loaded) }
    local cause = (command.ask(words, native.configure().options.ignore) or {})[1]
    explanations[key] = cause and message .. "\n" .. cause.text or message
  end
  return explanations[key]
end

-- Whatever goes wrong here, the program gets its own error.
local function explained(message, library)
  local ok, longer = pcall(with_cause, message, library)
  return ok and longer or message
end

local function wrap_searcher(search)
  local function pass_on(ok, ...)
    if ok then return ... end
    error(explained(..., tostring(...):match("from file '(.-)':\n") or ""), 0)
  end
  return function(...) return pass_on(pcall(search, ...)) end
end

local function wrap_loadlib(loadlib)
  return function(library, ...)
    local found, message, step = loadlib(library, ...)
    if found then return found end
    return nil, step == "open" and explained(message, library) or message, step
  end
end

-- ffi.load makes "libz.so" of "z".
local function file_for_ffi(name)
  if name:find("/") then return name end
  return (name:find("^lib") and "" or "lib") .. name .. (name:find("%.") and "" or ".so")
end

local function wrap_ffi_load(load)
  return function(library, ...)
    local ok, result = pcall(load, library, ...)
    if ok then return result end
    error(explained(result, file_for_ffi(tostring(library))), 2)
  end
end

function load_errors.install()
  -- Of Lua's four standard searchers, the last two load C modules.
  local searchers = package.searchers or package.loaders or {}
  for index = 3, #searchers do
    local search = searchers[index]
    local is_own = debug and type(search) == "function" and debug.getinfo(search, "S").what == "C"
    if is_own then searchers[index] = wrap_searcher(search) end
  end
  package.loadlib = package.loadlib and wrap_loadlib(package.loadlib)
  -- Outside LuaJIT, a module of that name is the program's own.
  local has_ffi, ffi = pcall(function() return package.loaded.jit and require "ffi" end)
  if has_ffi and ffi then ffi.load = wrap_ffi_load(ffi.load) end
end

return load_errors

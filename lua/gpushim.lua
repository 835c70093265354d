--- Watches a GPU job from inside. Require it before cutorch, or anything else that uses CUDA.
-- Findings and reports are tables with the fields of gpushim's JSON, and `tostring` gives the form that people read.
-- @module gpushim

local native = require "gpushim.native"
local command = require "gpushim.command"
local unpack = table.unpack or unpack

local gpushim = {}

local readable = {
  __tostring = function(record) return record.text end,
}

local function all_readable(records)
  for _, record in ipairs(records) do setmetatable(record, readable) end
  return records
end

--- The findings so far, notes included, oldest first.
function gpushim.findings()
  return all_readable(native.findings())
end

--- The findings, with coverage, driver, devices, kernel images and allocator.
function gpushim.report()
  local report = native.report()
  all_readable(report.findings)
  return setmetatable(report, readable)
end

--- Raises an error if an `error` finding or a failed launch has arisen since the last check.
function gpushim.check()
  local texts = {}
  for i, finding in ipairs(native.check()) do texts[i] = finding.text end
  -- A string, since Lua 5.1 cannot show any other kind of error.
  if #texts > 0 then error(table.concat(texts, "\n"), 2) end
end

local function is_list_of_strings(value)
  local count = 0
  for _ in pairs(value) do
    count = count + 1
    if type(value[count]) ~= "string" then return false end
  end
  return true
end

-- The value as the core reads it, or nil.
local function spell(value)
  if type(value) == "boolean" then return value and "on" or "off" end
  -- No exponent, and a point whatever the locale.
  if type(value) == "number" then return (("%f"):format(value):gsub(",", "."):gsub("%.?0*$", "")) end
  if type(value) == "table" and is_list_of_strings(value) then return table.concat(value, ",") end
  return type(value) == "string" and value or nil
end

--- Sets options by the names of their flags: retry, heal, locate, strict, print, format, ignore and log.
-- "" restores a default. `children = true` also passes the preload and the options to processes started later.
-- A bad name or value raises an error, and nothing is changed.
-- @usage gpushim.configure { retry = "30s", ignore = { "jit-only" } }
function gpushim.configure(options)
  if type(options) ~= "table" then
    error('gpushim: configure takes a table, as in configure { retry = "30s" }', 2)
  end
  local settings = {}
  for key, value in pairs(options) do
    local name, text = tostring(key), spell(value)
    if not text then
      error(("gpushim: %s takes a string, a number, a boolean or a list of strings"):format(name), 2)
    end
    if (name .. text):find("\0", 1, true) then error(("gpushim: %q holds a null byte"):format(name), 2) end
    settings[#settings + 1] = name
    settings[#settings + 1] = text
  end
  local problem = native.configure(unpack(settings)).error
  if problem then error("gpushim: " .. problem, 2) end
end

local LOAD_OPTIONS = { deepbind = true, after = true, timeout = true }

--- Loads a library in a child process, and gives the findings. If the load fails, crashes or hangs, one is an `error`.
-- What is not a library at all raises an error.
-- @param library a path or a soname
-- @param options `deepbind`; `after`, one library or a list to load first; and `timeout`, in seconds
-- @usage gpushim.load("./libmxnet.so", { after = "libcudart.so.12", timeout = 10 })
function gpushim.load(library, options)
  options = options or {}
  if type(options) ~= "table" then error("gpushim: load takes its options in a table, as in { deepbind = true }", 2) end
  for name in pairs(options) do
    if not LOAD_OPTIONS[name] then
      error(('gpushim: "%s" is not an option of load, which has deepbind, after and timeout'):format(tostring(name)), 2)
    end
  end
  local timeout = spell(options.timeout or 60)
  if not timeout then error("gpushim: timeout takes a number of seconds", 2) end
  local after = type(options.after) == "table" and options.after or { options.after }
  if type(library) ~= "string" or not is_list_of_strings(after) then
    error("gpushim: load takes a library's path or name as a string", 2)
  end
  local words = { "load", options.deepbind and "deep" or "plain", timeout, unpack(after) }
  words[#words + 1] = library
  local findings, problem = command.ask(words)
  if not findings then error("gpushim: " .. problem, 2) end
  return all_readable(findings)
end

return gpushim

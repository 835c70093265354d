-- Runs the `gpushim` executable for `load`. csrc/commands/cli/binding.cpp describes the exchange.

local native = require "gpushim.native"

local command = {}

local function quoted(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

local function decode(words, start)
  local stop = words:find("\0", start, true)
  local kind, rest = words:sub(start, start), words:sub(start + 1, stop - 1)
  start = stop + 1
  if kind ~= "l" and kind ~= "r" then return ({ t = true, f = false, i = tonumber(rest), s = rest })[kind], start end
  local items = {}
  for index = 1, tonumber(rest) do
    local key = index
    if kind == "r" then key, start = decode(words, start) end
    items[key], start = decode(words, start)
  end
  return items, start
end

--- The findings for these arguments, or nil and a message.
function command.ask(arguments)
  local executable = native.configure().command
  if not executable then
    return nil, "this needs the `gpushim` command, beside libgpushim.so or on PATH. " ..
      "It must belong to you, to root or to that library's owner"
  end
  local line = { quoted(executable), "--binding" }
  for _, word in ipairs(arguments) do
    if word:find("\0", 1, true) then return nil, ("%q holds a null byte"):format(word) end
    line[#line + 1] = quoted(word)
  end
  local pipe, problem = io.popen(table.concat(line, " ") .. " 2>&1 </dev/null")
  if not pipe then return nil, problem end
  local output = pipe:read("*a") or ""
  pipe:close()
  -- Skip anything that the loader or the shell printed before the answer.
  local start = output:find("r1\0", 1, true)
  if not start then
    return nil, ("this needs the `gpushim` command, but %s did not answer: %s"):format(executable, output)
  end
  local answer = decode(output, start)
  return answer.findings, answer.error
end

return command

// gpushim.native: the C API's trees as Lua tables.
//
// The few functions used here have the same binary form in LuaJIT and in Lua 5.1 to 5.4, so they are declared below and
// one build serves them all. Lua raises errors by longjmp, so no frame here may own anything with a destructor.

#include <array>
#include <cstddef>
#include <cstdint>

#include "gpushim.h"

#pragma GCC visibility push(default)
extern "C" {
struct lua_State;
int lua_gettop(lua_State* lua);
const char* lua_tolstring(lua_State* lua, int index, size_t* size);
void lua_pushnil(lua_State* lua);
void lua_pushboolean(lua_State* lua, int flag);
void lua_pushinteger(lua_State* lua, int64_t number);
void lua_pushstring(lua_State* lua, const char* text);
void lua_pushcclosure(lua_State* lua, int (*function)(lua_State*), int upvalues);
void lua_createtable(lua_State* lua, int items, int fields);
void lua_rawset(lua_State* lua, int index);
void luaL_checkstack(lua_State* lua, int slots, const char* message);
int luaL_error(lua_State* lua, const char* format, ...);

int luaopen_gpushim_native(lua_State* lua);
}
#pragma GCC visibility pop

namespace {

void push(lua_State* lua, const gpushim_value& value);

void push_table(lua_State* lua, const gpushim_value& table) {
  luaL_checkstack(lua, 3, "gpushim");
  lua_createtable(lua, 0, 0);
  for (size_t i = 0; i < table.count; ++i) {
    const gpushim_value& item = table.items[i];
    table.type == GPUSHIM_RECORD ? lua_pushstring(lua, item.name) : lua_pushinteger(lua, static_cast<int64_t>(i) + 1);
    push(lua, item);
    lua_rawset(lua, -3);
  }
}

void push(lua_State* lua, const gpushim_value& value) {
  switch (value.type) {
    case GPUSHIM_BOOLEAN:
      return lua_pushboolean(lua, static_cast<int>(value.integer));
    case GPUSHIM_INTEGER:
      return lua_pushinteger(lua, value.integer);
    case GPUSHIM_STRING:
      return lua_pushstring(lua, value.string);
    case GPUSHIM_LIST:
    case GPUSHIM_RECORD:
      return push_table(lua, value);
    default:
      return lua_pushnil(lua);
  }
}

int answer(lua_State* lua, const gpushim_value* root) {
  if (root == nullptr) return luaL_error(lua, "gpushim: not enough memory");
  push(lua, *root);
  gpushim_free(root);
  return 1;
}

// Its arguments are strings: a name, a value, and so on.
int configure(lua_State* lua) {
  constexpr int max_options = 32;
  std::array<const char*, 2 * max_options + 1> settings{};
  if (lua_gettop(lua) > 2 * max_options) return luaL_error(lua, "gpushim: more than %d options", max_options);
  for (int i = 0; i < lua_gettop(lua); ++i) settings[i] = lua_tolstring(lua, i + 1, nullptr);
  return answer(lua, gpushim_configure(settings.data()));
}

void add_function(lua_State* lua, const char* name, int (*function)(lua_State*)) {
  lua_pushstring(lua, name);
  lua_pushcclosure(lua, function, 0);
  lua_rawset(lua, -3);
}

}  // namespace

int luaopen_gpushim_native(lua_State* lua) {
  gpushim_api_version();
  lua_createtable(lua, 0, 5);
  add_function(lua, "findings", [](lua_State* state) { return answer(state, gpushim_findings()); });
  add_function(lua, "report", [](lua_State* state) { return answer(state, gpushim_report()); });
  add_function(lua, "check", [](lua_State* state) { return answer(state, gpushim_check()); });
  add_function(lua, "configure", configure);
  return 1;
}

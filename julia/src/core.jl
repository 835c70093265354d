# Finding the core, and reading the trees that its C API gives.

const LIBRARY = "libgpushim.so"
const CORE = Ref{Ptr{Cvoid}}(C_NULL)

function core()
    if CORE[] == C_NULL
        CORE[] = open_core()
        ccall(dlsym(CORE[], :gpushim_api_version), Cint, ())
    end
    return CORE[]
end

# Julia's default flags hold RTLD_DEEPBIND, which would give the core another heap than a preloaded allocator's.
function open_core()
    loaded = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD; throw_error=false)
    loaded === nothing || return loaded
    root = String(strip(get(ENV, "GPUSHIM_ROOT", "")))
    found = isempty(root) ? nothing : core_in(abspath(expanduser(root)))
    # `cmake --install` puts this package in PREFIX/share/julia/GPUShim.
    found === nothing && (found = core_near(pkgdir(@__MODULE__), 3))
    found === nothing || return dlopen(found, RTLD_LAZY)
    loaded = dlopen(LIBRARY, RTLD_LAZY; throw_error=false)
    loaded === nothing || return loaded
    # Not by running `gpushim path`: under a preloaded allocator, starting a process crashes Julia.
    command = Sys.which("gpushim")
    found = command === nothing ? nothing : core_near(command, 2)
    found === nothing || return dlopen(found, RTLD_LAZY)
    return error("""
        $LIBRARY was not found: preload it, or put its folder on LD_LIBRARY_PATH or `gpushim` on PATH.
        $(isempty(root) ? "GPUShim does not bring one" : "GPUSHIM_ROOT is $(repr(root)), which has no lib/$LIBRARY").
        If the `gpushim` on PATH is a launcher, such as pyenv's, start Julia with `gpushim run -- julia`.
        To get one, run `module load gpushim` if your site has it, or build it in a checkout of gpushim:
            cmake -S . -B build/prefix && cmake --build build/prefix --parallel 4
            cmake --install build/prefix --prefix ~/gpushim && export GPUSHIM_ROOT=~/gpushim""")
end

# The core in a prefix, a Python environment or a LuaRocks tree, or else `nothing`. There is no core to ask yet, so this
# repeats the layouts of csrc/base/installation.cpp.
function core_in(prefix, accept=isfile)
    below(folder) = isdir(folder) && Sys.isexecutable(folder) ? readdir(folder; join=true) : String[]
    for library in joinpath.(prefix, ("lib", "lib64"))
        pythons = filter(startswith("python") ∘ basename, below(library))
        packages = [joinpath(python, "$kind-packages/gpushim/lib") for python in pythons for kind in ("site", "dist")]
        multiarch = joinpath(library, "$(Sys.ARCH)-linux-gnu")
        for folder in [library; multiarch; packages; joinpath.(below(joinpath(library, "lua")), "gpushim")]
            accept(joinpath(folder, LIBRARY)) && return joinpath(folder, LIBRARY)
        end
    end
    return nothing
end

# The core in the prefix `levels` above `file`. Anybody may be able to write there, so the library and its folder must
# belong to the file's owner, to this user or to root.
function core_near(file, levels)
    owners = (stat(file).uid, ccall(:geteuid, Cuint, ()), 0)
    is_trusted(path) = isfile(path) && all(each -> lstat(each).uid in owners, (dirname(path), path, realpath(path)))
    for start in (realpath(file), abspath(file))
        found = core_in(normpath(start, fill("..", levels)...), is_trusted)
        found === nothing || return found
    end
    return nothing
end

# These two mirror gpushim.h.
@enum Kind::Cint NULL BOOLEAN INTEGER STRING LIST RECORD

struct Value
    kind::Kind
    name::Cstring
    integer::Int64
    string::Cstring
    count::Csize_t
    items::Ptr{Value}
end

function to_julia(value::Value)
    value.kind == BOOLEAN && return value.integer != 0
    value.kind == INTEGER && return value.integer
    value.kind == STRING && return unsafe_string(value.string)
    value.kind == LIST || value.kind == RECORD || return nothing
    converted = value.kind == LIST ? Any[] : Dict{String,Any}()
    for index in 1:value.count
        item = unsafe_load(value.items, index)
        push!(converted, value.kind == LIST ? to_julia(item) : unsafe_string(item.name) => to_julia(item))
    end
    return converted
end

function take(root::Ptr{Value})
    root == C_NULL && throw(OutOfMemoryError())
    try
        return to_julia(unsafe_load(root))
    finally
        ccall(dlsym(core(), :gpushim_free), Cvoid, (Ptr{Value},), root)
    end
end

ask(name::Symbol) = take(ccall(dlsym(core(), name), Ptr{Value}, ()))

configure_core(settings) = take(ccall(dlsym(core(), :gpushim_configure), Ptr{Value}, (Ptr{Cstring},), settings))

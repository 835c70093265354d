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
    for prefix in prefixes(), folder in ("lib", "lib64")
        path = joinpath(prefix, folder, LIBRARY)
        isfile(path) && return dlopen(path, RTLD_LAZY)
    end
    found = dlopen(LIBRARY, RTLD_LAZY; throw_error=false)
    found === nothing || return found
    Sys.which("gpushim") === nothing || return dlopen(readchomp(`gpushim path`), RTLD_LAZY)
    root = get(ENV, "GPUSHIM_ROOT", "")
    return error("""
        $LIBRARY was not found: preload it, or put its folder on LD_LIBRARY_PATH or `gpushim` on PATH.
        $(isempty(root) ? "GPUShim does not bring one" : "GPUSHIM_ROOT is $(repr(root)), which has no lib/$LIBRARY").
        To get one, run `module load gpushim` if your site has it, or build it in a checkout of gpushim:
            cmake -S . -B build/prefix && cmake --build build/prefix --parallel 4
            cmake --install build/prefix --prefix ~/gpushim && export GPUSHIM_ROOT=~/gpushim""")
end

function prefixes()
    root = String(strip(get(ENV, "GPUSHIM_ROOT", "")))
    # `cmake --install` puts this package in PREFIX/share/julia/GPUShim.
    own = normpath(realpath(pkgdir(@__MODULE__)), "..", "..", "..")
    return isempty(root) ? [own] : [abspath(expanduser(root)), own]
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

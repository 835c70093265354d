"""
Watches a GPU job from inside. Load it before CUDA.jl, or anything else that uses CUDA.

See [`findings`](@ref), [`report`](@ref), [`check`](@ref), [`configure`](@ref) and [`load`](@ref).
"""
module GPUShim

using Libdl

export check, configure, findings, report
# `load` is not exported, since FileIO's is. `public` is a keyword only from 1.11.
VERSION >= v"1.11" && eval(Meta.parse("public load, CheckError, Finding, Report"))

include("core.jl")
include("records.jl")
include("command.jl")
include("load_errors.jl")

"""
    findings() -> Vector{Finding}

The findings so far, notes included, oldest first.
"""
findings() = Finding[from_fields(Finding, fields) for fields in ask(:gpushim_findings)]

"""
    report() -> Report

The findings, with coverage, driver, devices, kernel images and allocator.
"""
function report()
    fields = ask(:gpushim_report)
    fields["findings"] = [from_fields(Finding, finding) for finding in fields["findings"]]
    return from_fields(Report, fields)
end

"""
    check()

Throw a [`CheckError`](@ref) if an `error` finding or a failed launch has arisen since the last check.
"""
function check()
    errors = ask(:gpushim_check)
    isempty(errors) || throw(CheckError([from_fields(Finding, fields) for fields in errors]))
    return nothing
end

"""
    configure(; options...)

Set options by the names of their flags: `retry`, `heal`, `locate`, `strict`, `print`, `format`, `ignore` and `log`.

`nothing` restores a default. `children=true` also passes the preload and the options to processes started later.
A bad name or value throws an `ArgumentError`, and nothing is changed.

# Examples
```julia
configure(retry="30s", heal=:allocator, ignore=["jit-only"])
```
"""
function configure(; options...)
    settings = String[text for (name, value) in options for text in (string(name), spell(value))]
    any(text -> '\0' in text, settings) && throw(ArgumentError("an option holds a null byte"))
    answer = configure_core(settings)
    haskey(answer, "error") && throw(ArgumentError(answer["error"]))
    return nothing
end

"""
    GPUShim.load(library; deepbind=true, after=[], timeout=60) -> Vector{Finding}

Load a library in a child process, after those in `after`. Each is a path or a soname. `deepbind` is on, as in `dlopen`.

If the load fails, crashes or takes more than `timeout` seconds, one of the findings is an `error`.
What is not a library at all throws an `ArgumentError`.
"""
function load(library::AbstractString; deepbind::Bool=true, after=String[], timeout=60)
    first_ones = after isa AbstractString ? [after] : something(after, [])
    seconds = spell(something(timeout, 86400))
    return ask_command(String["load"; deepbind ? "deep" : "plain"; seconds; first_ones...; library])
end

spell(::Nothing) = ""
spell(flag::Bool) = flag ? "on" : "off"
spell(number::Union{AbstractFloat,Rational}) = string(round(Float64(number); digits=3))
spell(items::Union{AbstractVector,AbstractSet,Tuple}) = join(items, ',')
spell(value) = string(value)  # which also suits Second(30), and Minute(1) + Second(30)

function __init__()
    CORE[] = C_NULL
    # A package that depends on this one must precompile where there is no core.
    ccall(:jl_generating_output, Cint, ()) == 1 || core()
    return nothing
end

end

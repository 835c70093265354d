# Runs the `gpushim` executable for loads and their errors. csrc/commands/cli/binding.cpp describes the exchange.

function find_executable()
    found = get(configure_core(String[]), "command", nothing)
    found === nothing && error("""
        this needs the `gpushim` command: put it on PATH, or set GPUSHIM_ROOT to its prefix.
        It must belong to you, to root or to the owner of $LIBRARY""")
    has_two_heaps() && error("""
        Julia would crash in starting a process, since an allocator is preloaded that its own code does not use.
        Start it with `gpushim run --allocator NAME -- julia`""")
    return found
end

# Under a preloaded allocator, Julia's code still binds glibc's `free`, and would pass it blocks that libuv allocated.
function has_two_heaps()
    process = ccall(:dlopen, Ptr{Cvoid}, (Ptr{Cvoid}, Cint), C_NULL, 1)
    has(name) = dlsym(process, name; throw_error=false) !== nothing
    return cglobal(:free) != dlsym(process, :free) && any(has, (:mallctl, :tc_malloc, :mi_version, :__TBB_malloc_proxy))
end

function decode!(words)
    word = popfirst!(words)
    kind, rest = word[1], String(word[2:end])
    kind == 'l' && return Any[decode!(words) for _ in 1:parse(Int, rest)]
    kind == 'r' && return Fields(decode!(words) => decode!(words) for _ in 1:parse(Int, rest))
    return kind == 's' ? rest : kind == 'i' ? parse(Int, rest) : kind == 'n' ? nothing : kind == 't'
end

function ask_command(arguments::Vector{String}, variables::Pair...)
    command = addenv(`$(find_executable()) --binding $arguments`, variables...)
    answer = decode!(split(read(pipeline(command; stdin=devnull), String), '\0'))
    haskey(answer, "error") && throw(ArgumentError(answer["error"]))
    return Finding[from_fields(Finding, fields) for fields in answer["findings"]]
end

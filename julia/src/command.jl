# Asks the `gpushim` executable for what the core does not do. csrc/cli/binding.cpp describes the exchange.

function find_executable()
    for prefix in [prefixes(); normpath(dirname(dlpath(core())), "..")]
        path = joinpath(prefix, "bin", "gpushim")
        isfile(path) && return path
    end
    found = Sys.which("gpushim")
    found === nothing && error("this needs the `gpushim` command: put it on PATH, or set GPUSHIM_ROOT to its prefix")
    return found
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

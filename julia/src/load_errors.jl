# Shows the cause under the error of a library that did not load, in an interactive session. A script that dies of one
# is told by the core as it exits.

function causes_of(message::AbstractString)
    asked = match(r"could not load library \"(.*)\"", message)
    asked === nothing && return Finding[]
    settings = configure_core(String[])
    settings["enabled"] || return Finding[]
    # dlopen adds the suffix where it is missing.
    library = occursin(".so", basename(asked[1])) || isfile(asked[1]) ? asked[1] : asked[1] * ".so"
    arguments = String["explain"; readlink("/proc/self/exe"); message; library; dllist()]
    return ask_command(arguments, "GPUSHIM_IGNORE" => settings["options"]["ignore"])
end

# Julia asks for no error hints for an ErrorException. Base has no method of this signature, and it leaves the
# two-argument form, with which programs read a message, as it is.
function Base.showerror(io::IO, error::ErrorException, trace; options...)
    invoke(showerror, Tuple{IO,Any,Any}, io, error, trace; options...)
    isinteractive() || return nothing
    try
        foreach(cause -> print(io, '\n', cause), causes_of(error.msg))
    catch  # the program's own error is what matters
    end
    return nothing
end

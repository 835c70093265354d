const Fields = Dict{String,Any}

"""
    Finding

One cause of trouble, however often it arose. Its fields are those of gpushim's JSON, and `text` is the form that people
read. `severity` is `"note"`, `"warning"` or `"error"`.
"""
struct Finding
    schema::Int
    code::String
    severity::String
    summary::String
    help::String
    count::Int
    time::String
    host::String
    pid::Int
    rank::Union{Int,Nothing}
    job::Union{String,Nothing}
    details::Fields
    text::String
end

"""
    Report

What gpushim has found in this process (`findings`), what it could and could not see (`coverage`), and the `driver`,
`devices`, kernel `images`, `allocator` and `options` in use.
"""
struct Report
    schema::Int
    version::String
    core::String
    time::String
    host::String
    pid::Int
    rank::Union{Int,Nothing}
    job::Union{String,Nothing}
    findings::Vector{Finding}
    coverage::Fields
    driver::Union{Fields,Nothing}
    devices::Vector{Fields}
    images::Vector{Fields}
    allocator::Fields
    options::Dict{String,String}
    text::String
end

"""
    CheckError

Thrown by [`check`](@ref). `findings` holds the errors.
"""
struct CheckError <: Exception
    findings::Vector{Finding}
end

contents(found::Finding) = Any[getfield(found, name) for name in fieldnames(Finding)]
Base.:(==)(one::Finding, other::Finding) = contents(one) == contents(other)
Base.hash(found::Finding, seed::UInt) = hash(contents(found), seed)

# Fields that a later release of the core has added are passed over.
from_fields(T::Type, fields) = T(Any[get(fields, string(name), nothing) for name in fieldnames(T)]...)

Base.show(io::IO, found::Finding) = print(io, "Finding($(found.severity)[$(found.code)]: $(repr(found.summary)))")
Base.show(io::IO, report::Report) = print(io, "Report(process $(report.pid), $(length(report.findings)) findings)")
Base.print(io::IO, record::Union{Finding,Report}) = print(io, record.text)
Base.show(io::IO, ::MIME"text/plain", record::Report) = print(io, record)

# In a vector, where each element has one line.
function Base.show(io::IO, ::MIME"text/plain", found::Finding)
    return get(io, :typeinfo, Any) === Finding ? show(io, found) : print(io, found)
end

Base.showerror(io::IO, error::CheckError) = join(io, error.findings, '\n')

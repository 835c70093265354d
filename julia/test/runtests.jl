# These need a core that GPUShim can find, and no GPU.

using Dates: Minute, Second
using GPUShim
using GPUShim: CheckError, Finding, Report
using Test

@testset "GPUShim" begin
    @testset "a healthy process" begin
        @test findings() == Finding[]
        @test check() === nothing
        summary = report()
        @test summary isa Report
        @test summary.pid == getpid()
        @test summary.driver === nothing
        @test summary.coverage["enabled"] === true
        @test occursin("findings:   none", sprint(show, MIME("text/plain"), summary))
    end

    @testset "options" begin
        spellings = Any["2 M" => 120000, 10 => 10000, 0.25 => 250, Minute(1) => 60000, false => 0, nothing => 5000]
        for (value, expected) in [spellings; Minute(1) + Second(30) => 90000]
            configure(retry=value)
            @test report().options["retry"] == "$(expected)ms"
        end
        configure(heal=:allocator, ignore=["jit-only", :late_attach])
        @test report().options["ignore"] == "jit-only,late-attach"
        @test_throws ArgumentError configure(heal=false, retry="soon")
        @test_throws ArgumentError configure(heal=false, retyr=1)
        @test_throws ArgumentError configure(log="a\0b")
        @test report().options["heal"] == "allocator"
    end

    @testset "children" begin
        configure(children=true, retry=7)
        @test occursin("libgpushim.so", ENV["LD_PRELOAD"])
        @test readchomp(`sh -c 'echo $GPUSHIM_RETRY'`) == "7000ms"
    end

    @testset "showing a finding" begin
        text = "gpushim: error[no-driver]: no driver\n  help:    install one"
        found = Finding(1, "no-driver", "error", "no driver", "install one", 1, "", "n17", 42, 0, "7", Dict(), text)
        @test repr(found) == "Finding(error[no-driver]: \"no driver\")"
        @test string(found) == repr(MIME("text/plain"), found) == sprint(showerror, CheckError([found])) == text
        @test endswith(repr(MIME("text/plain"), [found]), repr(found))
        @test found == deepcopy(found)
        @test length(Set([found, deepcopy(found)])) == 1
        @test found != Finding(1, "no-driver", "error", "no driver", "", 1, "", "n17", 42, 0, "7", Dict(), text)
        @test VERSION < v"1.11" || Base.ispublic(GPUShim, :CheckError)
    end
end

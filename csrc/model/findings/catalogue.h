// Every finding code, with what `gpushim explain` says of it. A code keeps its meaning for good.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace gpushim {

struct CatalogueRow {
  std::string_view code;
  std::string_view title;
  std::string_view explanation;  // paragraphs, separated by newlines
};

inline constexpr auto catalogue = std::to_array<CatalogueRow>({
    {"retry-waiting", "CUDA failed to start, and gpushim is waiting to try again",
     "Initialising the driver, creating a context or creating a stream failed twice in a row, with an error that is "
     "often transient, such as CUDA_ERROR_UNKNOWN (999). gpushim keeps trying for GPUSHIM_RETRY, 5 s by default.\n"
     "This is printed once the wait has lasted a second. Ctrl-C or SIGTERM ends it. retry-recovered or retry-exhausted "
     "follows."},
    {"retry-recovered", "CUDA failed to start, and worked when tried again",
     "The job goes on, and its results are not affected. Without the retry it would probably have stopped with "
     "\"unknown error\" or \"device busy\".\n"
     "A machine that does this often may be failing. Set GPUSHIM_LOG in every job, and `gpushim report` will show "
     "whether the faults gather on one host."},
    {"retry-exhausted", "CUDA failed to start, and waiting did not help",
     "The time allowed by GPUSHIM_RETRY is spent, or a signal ended the wait. The program gets the driver's own error, "
     "and that step's later failures on that GPU return at once until it next succeeds. A busy GPU among several is a "
     "note "
     "unless the job then fails.\n"
     "The finding names a cause only if this process or machine shows one. Otherwise it lists what was ruled out, and "
     "what remains possible. If the fault is known to last longer, raise the limit: GPUSHIM_RETRY=2m."},

    {"no-kernel-image", "a file has no GPU code that this GPU can run",
     "CUDA code is compiled for particular GPUs. A cubin (sm_80) runs on its own major architecture alone, and PTX "
     "(compute_80) on that architecture and later ones. The file has neither for this GPU, so its kernels do not run. "
     "Programs report \"no kernel image is available\" or \"invalid device function\", or ignore the error and compute "
     "wrong results.\n"
     "A source path in the framework's own message is only a name compiled in at build time. It need not exist, and "
     "it is not the cause.\n"
     "Install a build for this GPU, or rebuild with its architecture. `gpushim scan` checks a build beforehand. It "
     "also uses this code when it cannot tell whether a file has such code, or finds none at all under --require."},
    {"ptx-too-new", "the driver is too old for a file's PTX",
     "The only code that fits this GPU is PTX, which the driver must compile, and it came from a CUDA toolkit newer "
     "than the driver.\n"
     "Within one major version of CUDA, GPUSHIM_HEAL=ptx usually makes it run. Otherwise update the driver, or use a "
     "build that has a cubin for this GPU or was made by an older toolkit."},
    {"ptx-healed", "a file's PTX was given a version that the driver knows",
     "GPUSHIM_HEAL=ptx is set, and the driver would have refused this PTX for its version alone. gpushim handed it a "
     "copy with that number lowered. The driver compiles each image on first use, which can take a minute, and caches "
     "the result. NVIDIA does not promise that this works.\n"
     "A newer driver makes the repair needless. GPUSHIM_IGNORE=ptx-healed keeps it quiet."},
    {"jit-only", "the driver must compile a file's kernels before they run",
     "The file has PTX for this GPU but no cubin. It works, but compiling a large library takes minutes and looks like "
     "a hang. The driver keeps the result in CUDA_CACHE_PATH (~/.nv/ComputeCache by default), up to "
     "CUDA_CACHE_MAXSIZE bytes.\n"
     "Keep that cache between jobs, or use a build that has a cubin for this GPU."},
    {"jit-disabled", "a file needs the PTX compiler, which is off or missing",
     "The only code that fits this GPU is PTX, and CUDA_DISABLE_PTX_JIT or CUDA_DISABLE_JIT forbids compiling it, or "
     "the driver cannot "
     "find libnvidia-ptxjitcompiler.so.1.\n"
     "Unset the variable, complete the driver's installation, or use a build that has a cubin for this GPU."},
    {"compiled-at-run-time", "a package compiles its kernels as it runs",
     "It has no library of its own with kernels, but has a compiler, CUDA source or PTX. `gpushim scan` cannot tell "
     "which GPUs such code suits, so this is no verdict either way.\n"
     "The package's own documents say which GPUs it supports."},
    {"bundled-compiler", "a package's own compiler cannot build for a GPU",
     "The package brings a ptxas or an NVRTC from a release of CUDA that does not know this GPU, or has dropped it. "
     "Compiling for it fails, with a message such as \"Value 'sm_103a' is not defined for option 'gpu-name'\".\n"
     "Install another release of the package, or point it to another compiler, as TRITON_PTXAS_PATH does."},
    {"invalid-image", "a kernel image is damaged, or is not one",
     "The bytes are not a usable cubin, fatbin or PTX. The usual causes are a truncated download, a stale entry in a "
     "kernel cache, and generated PTX that does not compile.\n"
     "Reinstall or regenerate the file.\n"
     "`gpushim scan` also uses this code for a file that it cannot read, or that is of no kind it knows."},

    {"allocator-mismatch", "two allocators serve code that exchanges memory",
     "A block must be freed by the allocator that made it. Here one library is bound to a different malloc, or "
     "operator new, than the code it calls, so the first block that crosses between them corrupts a heap. It usually "
     "shows as a crash in free().\n"
     "There are three common ways in: RTLD_DEEPBIND (Julia's default) with an allocator on one side only; a library "
     "that brings its own operator new after libstdc++ was loaded locally; and an allocator linked in statically.\n"
     "GPUSHIM_HEAL=allocator rebinds the library to the process's allocator before its constructors run. To use "
     "another allocator throughout, start with `gpushim run --allocator NAME`. Preloading one by hand causes this very "
     "fault in every deep-bound library.\nAn allocator that is linked in cannot be rebound: rebuild the library "
     "without it. Where the bindings only suggest a split, this is a note, and is printed if the process crashes of "
     "it. It is an error when the child process of `gpushim load` dies of it."},
    {"allocator-healed", "a library was switched to the process's allocator",
     "GPUSHIM_HEAL=allocator is set, and a library would have used a second allocator. gpushim pointed its allocation "
     "functions at the process's own before its constructors ran. Its other symbols are bound as they were.\n"
     "A function that the library fetches through dlsym is the process's own too."},
    {"static-tls", "a library needs more static thread-local storage than is left",
     "glibc keeps a small reserve for libraries that use initial-exec TLS and are loaded after start-up. Some, such as "
     "Debian's jemalloc, need more, and fail with \"cannot allocate memory in static TLS block\".\n"
     "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=BYTES raises the reserve. An allocator loaded that way does not "
     "replace the process's own, which can lead to allocator-mismatch; `gpushim run --allocator` avoids both."},

    {"no-driver", "there is no NVIDIA driver to load",
     "libcuda.so.1 cannot be found, or is an empty or damaged file. The CUDA runtime reports this as error 35, "
     "\"driver version is insufficient\", "
     "just as it does an old driver. It is normal on a machine without a GPU.\n"
     "Start a container with its GPUs (docker run --gpus all, apptainer --nv), or install the driver."},
    {"stub-driver", "the toolkit's stub was loaded in place of the driver",
     "The CUDA toolkit has a libcuda.so in its stubs directory, for linking only. Every call to it fails with error "
     "34.\n"
     "Take that directory out of LD_LIBRARY_PATH and out of run paths."},
    {"driver-too-old", "the driver is older than the CUDA runtime, the code or the GPU needs",
     "A runtime needs a driver of at least its own major version: 450 for CUDA 11, 525 for CUDA 12, 580 for CUDA 13. "
     "It reports error 35 otherwise. `gpushim scan` also gives this for code that a later major toolkit built, and for "
     "a GPU that is newer than its driver. So does code in a form that the driver cannot read: zstd needs 550, Tile IR "
     "590, and a concatenated fatbin 615.\n"
     "Update the driver, or install a build for the CUDA version that the driver supports. If an old libcuda hides the "
     "machine's newer one, the finding names the path entry to remove instead."},
    {"driver-too-new", "the driver has dropped this GPU",
     "Driver 470 is the last for Kepler, and 580 the last for Maxwell, Pascal and Volta. A later one does not see such "
     "a GPU at all.\nKeep those machines on that branch."},
    {"driver-mismatch", "libcuda and the kernel module are from different drivers",
     "Errors 803 and 804 mean that the libcuda which was loaded does not go with the running kernel module. Either "
     "another copy, such as a compat package's, shadows the host's, or the driver was updated and the machine not "
     "restarted.\n"
     "The finding says which, where the files show it. Take that copy off the library path, or restart the machine."},
    {"no-visible-device", "CUDA sees no GPU",
     "The machine has no GPU, this job was given none, or CUDA_VISIBLE_DEVICES selects none. The driver reads that "
     "variable up to its first bad entry, and refuses repeats and quotes. Inside a scheduler's job, GPUs are numbered "
     "from 0 whatever their numbers on the host.\n"
     "It is an error for a bad value, or when the job was given a GPU that it cannot open, as every job on a Jetson "
     "is. Otherwise it is a note."},
    {"missing-gpu", "there are fewer GPUs than there should be",
     "In a job: Slurm gave it more GPUs on this node than the driver has, and neither CUDA_VISIBLE_DEVICES nor a "
     "device cgroup accounts for it. The program may run on the others, or fail with \"invalid device ordinal\". In "
     "`gpushim doctor`: a GPU that the kernel module has does not answer, or fewer are usable than --expect-gpus.\n"
     "A GPU has usually fallen off the bus, or failed to start. Run on another node. An administrator finds the "
     "reason in the kernel's log (`dmesg`), in lines that start with NVRM."},
    {"fork-after-init", "a forked worker cannot use CUDA, as its parent had initialised it",
     "CUDA does not survive fork(). Even a query such as torch.cuda.is_available() initialises it, and every CUDA call "
     "in a child forked afterwards fails with error 3. Workers often only ask whether CUDA works, so it is a note "
     "unless the "
     "child or its parent then exits with a failure.\n"
     "Start workers with the spawn or forkserver method, or fork before the first CUDA call."},
    {"start-failed", "CUDA failed to start, with an error that is not transient",
     "Initialising the driver, creating a context or creating a stream failed with a code that is not retried. The "
     "finding names a cause only if this process or machine shows one, such as AddressSanitizer's shadow gap or a "
     "limit on the address space. Otherwise it lists what was ruled out, and what remains possible.\n"
     "After cuInit it is usually a note, since programs try out features and do without them."},
    {"invalid-device", "the program asked for a GPU that it does not have",
     "CUDA numbers the GPUs that a process can see from 0, whatever their numbers on the host, and gives error 101, "
     "\"invalid device ordinal\", for any other number. A rank that picks its GPU by its local rank fails so when a "
     "host has more ranks than GPUs, or when the scheduler shows each rank only its own.\n"
     "It is a note, since programs probe for GPUs. GPUSHIM_PRINT=note shows it."},
    {"fabric-error", "the fabric between the GPUs is not usable",
     "After CUDA had started, a call failed because the NVLink fabric is not ready, typically as NCCL set up "
     "multicast. On a machine with NVSwitches the fabric manager must be running, and of the driver's version.\n"
     "It is a note, since libraries can do without multicast. An uncaught Python exception shows it."},
    {"gpu-memory-full", "a GPU has no free memory",
     "When a context cannot be created, other processes hold the memory; JAX and TensorFlow take most of a card at "
     "start-up. A failed allocation is only a note, since frameworks free their caches and try again.\n"
     "Stop or limit the holders (XLA_PYTHON_CLIENT_PREALLOCATE=false for JAX), or choose another GPU."},
    {"launch-failed", "the driver refused to launch a kernel",
     "The kernel did not run, usually because its block, grid or shared memory is beyond the GPU's limits. A program "
     "that does not check the launch goes on with wrong results. It is a warning, since gpushim cannot see whether the "
     "program checked, but GPUSHIM_STRICT=on stops at it.\n"
     "Correct the launch, and check cudaGetLastError() after it."},
    {"context-dead", "a GPU fault has ended this process's CUDA context",
     "After an illegal access, a failed device assertion or a hardware error, every later CUDA call in the process "
     "fails with the same code. Only a new process recovers.\n"
     "Run again with GPUSHIM_LOCATE=on, which names the kernel and the line that launched it. With "
     "GPUSHIM_STRICT=context-dead a server exits with status 86, so that its "
     "supervisor restarts it."},
    {"kernel-fault", "a kernel faulted on the GPU",
     "A kernel used a bad address, failed an assertion or the like. The error that the program sees comes from a later "
     "call, which is innocent. GPUSHIM_LOCATE=on records each launch, and names the one that did not finish, with the "
     "line of Python that made it. If several were running, on several streams or in a CUDA graph, it lists them all.\n"
     "A library's kernel usually faults because of what it was given, such as an index out of range or memory that "
     "was freed. For the line inside a kernel of your own, build it with nvcc -lineinfo, run under `gpushim run --dump "
     "DIR` on a GPU that nothing else is using, and then run `gpushim locate DIR`."},
    {"kernel-stalled", "a stream has made no progress for a minute, or a process has stopped launching",
     "With GPUSHIM_LOCATE=on and a log, each process logs such a wait and its end. It is only a note, since long "
     "kernels, evaluation and checkpoints make healthy jobs wait too.\n"
     "After a hang, `gpushim report` groups the ranks by what they were waiting in, and names the one that did not "
     "arrive. While the job still runs, `gpushim locate --all` shows the same for one node."},
    {"hardware-fault", "the GPU itself is at fault",
     "The driver reported an ECC, NVLink or other hardware error, or NVML says that the GPU is lost, needs a reset or "
     "has bad memory. No change to the program cures that.\n"
     "Run the job elsewhere, and give an administrator the GPU's UUID. `nvidia-smi -q` and `dmesg` show more. A reset "
     "or a restart repairs most such faults; a GPU whose memory could not be remapped may need replacing. In `gpushim "
     "doctor` it is a warning when the GPU has had errors but can still take jobs."},
    {"gpu-test-failed", "a GPU hung, failed or gave a wrong answer in doctor's test",
     "`gpushim doctor` starts CUDA in a child process, runs a small kernel many times and compares its results with "
     "the CPU's. The kernel does not depend on your environment, so a failure points to the driver or the hardware.\n"
     "Have an administrator check `nvidia-smi -q`, and `dmesg` for Xid messages."},
    {"not-checked", "doctor could not make one of its checks",
     "Something kept `gpushim doctor` from judging: NVML is missing or failed to answer, the NVLink fabric is still "
     "starting after boot, a search ran out of time, or a child process could not run. That shows no fault, and rules "
     "none out, so the exit status is 2 unless another check fails.\n"
     "Remove the obstacle that the finding names, and run doctor again. Do not drain a node for this alone."},

    {"mixed-libraries", "parts of one CUDA library come from conflicting installs",
     "cuDNN, cuBLAS, NCCL and nvJitLink's users each expect their parts at matching versions. The dynamic loader takes "
     "the first file of each name, so a system CUDA on LD_LIBRARY_PATH can replace one part of a wheel's set. Two "
     "wheels can also own one path, as nvidia-nccl-cu12 and nvidia-nccl-cu13 do, and the later install overwrites the "
     "other's file. The C++ runtime is split in the same way by a static libstdc++ that a library exports, or by a "
     "second unwinder.\n"
     "Remove the path entry that the finding names, or run its command to restore the overwritten file."},
    {"missing-library", "a library that another needs cannot be found",
     "The dynamic loader searched its paths and found no file of that name. If the file is inside a Python package, "
     "the load works only after something else, usually PyTorch, has loaded it. If a wheel lists the file and "
     "it is gone, uninstalling another wheel with the same path has probably deleted it.\n"
     "Import that package first, add the directory to LD_LIBRARY_PATH, or reinstall the wheel. `gpushim doctor` gives "
     "a warning for a package that it has not tried to load, since a job may never use it."},
    {"missing-symbol", "a library needs a symbol or version that nothing provides",
     "The library was built against another version of a dependency than the one that was loaded: an older libstdc++ "
     "won the search, PyTorch is another release, or the two disagree on the C++11 string ABI.\n"
     "Let the newer library win, or rebuild against what is installed."},
    {"library-healed", "the right copy of a library was loaded in place of a wrong or missing one",
     "GPUSHIM_HEAL=libraries is set, and the dynamic loader would have found no copy of a CUDA library, or one that "
     "cannot work: a stub, an older release, or a part of another cuDNN. gpushim loaded the copy that the finding "
     "names under `won`, for this process only.\n"
     "The finding's help makes the repair needless. GPUSHIM_IGNORE=library-healed keeps it quiet."},
    {"load-failed", "a library did not load, for a reason that has no code of its own",
     "The dynamic loader refused the library, or the child process of `gpushim load` crashed or hung in it. No binding "
     "or missing dependency explains it.\n"
     "From release 2.41, glibc refuses to open a library that asks for an executable stack. Most ask by accident, and "
     "`patchelf --clear-execstack FILE` removes the request.\n"
     "Otherwise the finding quotes what the child said. A debugger shows where a constructor crashes."},
    {"stale-rpath", "a file's run path names a directory that it should not",
     "A run path that holds the toolkit's stubs loads a driver on which every call fails. One that no longer exists is "
     "harmless by itself, and usually a leftover of the build.\n"
     "Relink without it, or edit it with patchelf."},
    {"cpu-only-build", "PyTorch was built without CUDA, and this machine has a GPU",
     "torch.cuda.is_available() is False in such a build, whatever the driver. Most programs then run on the CPU "
     "without a word, and the rest stop with \"Torch not compiled with CUDA enabled\".\n"
     "Install a CUDA build. If the CPU build is meant, use `gpushim doctor --ignore cpu-only-build`."},

    {"unsupported-arch", "a list of architectures cannot be compiled",
     "Each CUDA release drops old GPUs and adds new ones: 12 dropped sm_35 and sm_37, and 13 everything before sm_75. "
     "PyTorch and CMake also each refuse the other's spelling in their variables.\nUse the settings that `gpushim "
     "toolchain` prints."},
    {"arch-not-covered", "a build would have no code for a GPU",
     "No architecture in the list gives a cubin or PTX that this GPU can run, so the build succeeds, and fails at run "
     "time "
     "with no-kernel-image. On a machine without a GPU, the list may also be `native` or missing. PyTorch then stops "
     "with an error, as CMake does for `native`, and nvcc falls back on its default.\n"
     "Name the architectures of the GPUs that will run the build; `gpushim toolchain --gpu NAME` prints the list."},
    {"host-compiler", "the host compiler does not fit nvcc or the code",
     "nvcc accepts a limited range of gcc and clang versions, and a build may pick another compiler than the first on "
     "PATH, through CC, CXX or CUDAHOSTCXX.\n"
     "Point those variables at a compiler that fits."},
    {"cxx-standard", "the C++ standard does not suit PyTorch's headers or nvcc",
     "PyTorch's headers stop with an error under an older standard than they were written for, and nvcc refuses one "
     "newer than it knows.\nBuild with the standard that the finding names."},
    {"toolkit-mismatch", "nvcc is from another CUDA release than PyTorch, or PyTorch has no CUDA",
     "PyTorch refuses to build extensions with a toolkit of another major version, and warns of another minor one. A "
     "PyTorch without CUDA builds no CUDA extension, and says that CUDA_HOME is not set whatever that holds.\n"
     "Point CUDA_HOME at a matching toolkit, or install the PyTorch build for this one."},
    {"build-failed", "an empty kernel does not build",
     "`gpushim toolchain` compiles and links an empty kernel with the settings that it prints. That failed, so the "
     "fault is in the toolkit, the system's headers or the flags in the environment, and not in your source.\n"
     "The finding quotes the compiler, and names the cause if that message shows it: a glibc newer than the toolkit, "
     "or a toolkit that is incomplete or mixes releases. `gpushim doctor` builds nothing, and never gives this code."},

    {"suspect-node", "faults gather on one host or GPU",
     "Across the logs, this host met more start-up faults, hardware faults or missing GPUs than chance explains, and "
     "has not run clean for long since. Faults that a retry survived count too, so that retries do not hide failing "
     "hardware. Users' own mistakes do not count.\n"
     "Exclude the host, and look in its kernel log for Xid messages."},

    {"late-attach", "gpushim was loaded after CUDA was in use",
     "The program had already taken pointers to the driver's functions. Calls through them are neither retried nor "
     "checked, so the absence of other findings proves nothing.\n"
     "Import gpushim before the first CUDA call, or start the program with `gpushim run`."},
    {"unwatched", "part of this process cannot be watched",
     "The driver or the dynamic loader differs from what this release knows, so some calls or libraries pass unseen. "
     "They work as they would without gpushim. It is a warning when GPUSHIM_STRICT depends on what is missed.\n"
     "The report's coverage lists each gap. A newer gpushim or driver may close it."},
    {"bad-option", "an option was not understood",
     "A GPUSHIM_* variable has a bad value or a misspelt name, or the log directory cannot be written. The default is "
     "used in its place; in a list, the items that are right still count.\n"
     "`gpushim run --help` lists the options."},
});

// The codes alone, so that the core carries neither the explanations nor a table of pointers.
inline constexpr auto code_names = [] {
  std::array<std::array<char, 24>, catalogue.size()> names{};
  for (size_t row = 0; row < names.size(); ++row) std::ranges::copy(catalogue[row].code, names[row].begin());
  return names;
}();

// A row of the catalogue. Built from a literal, an unknown code does not compile.
class Code {
 public:
  consteval Code(const char* name) : Code(find(name).value()) {}  // NOLINT(google-explicit-constructor)

  static constexpr std::optional<Code> find(std::string_view name) {
    for (size_t row = 0; row < catalogue.size(); ++row) {
      if (Code(row).name() == name) return Code(row);
    }
    return std::nullopt;
  }

  [[nodiscard]] constexpr std::string_view name() const { return code_names[row_].data(); }
  constexpr bool operator==(const Code&) const = default;

 private:
  constexpr explicit Code(size_t row) : row_(row) {}
  size_t row_;
};

}  // namespace gpushim

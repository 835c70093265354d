"""GPUs with their drivers: which can drive which, and a column for each."""

import pytest

from support.device_code import LZ4, fatbin, library_holding
from support.libraries import record
from support.process import cli
from support.scanning import Scanned


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    for name, isa in [("twelve", (8, 8)), ("thirteen", (9, 0))]:
        (site / name).mkdir()
        entries = [*(("cubin", arch, 1 << 20) for arch in (35, 70, 90, 100, 120)), ("ptx", 120, 1000)]
        library_holding(site / name / "libk.so", fatbin(*entries, version=isa, flags=LZ4))
        record(site, name, "1", name)
    return site


@pytest.mark.parametrize(
    ("gpu", "fails", "works", "code"),
    [
        ("B200", "565", "570", "driver-too-old"),
        ("B300", "575", "580", "driver-too-old"),
        ("GB10", "12.9", "13.0", "driver-too-old"),
        ("RTX 5090", "12.4", "12.8", "driver-too-old"),
        ("V100", "590.48.01", "580.178.04", "driver-too-new"),
        ("V100", "640", "580", "driver-too-new"),
    ],
)
def test_a_driver_that_cannot_drive_the_gpu(site, gpu, fails, works, code):
    scanned = Scanned(site / "twelve", f"--gpu={gpu}", f"--driver={fails}")
    assert (scanned.said, scanned.of("libk.so"), scanned.row("twelve")) == (
        [("error", code, "")],
        *[["unrunnable"]] * 2,
    )
    assert Scanned(site / "twelve", f"--gpu={gpu}@{works}").said == []


def test_a_generation_leaves_out_the_models_that_came_after_its_driver(site):
    for words in (["--gpu=Blackwell@570"], ["--gpu=Blackwell@575"], ["--gpu=Blackwell", "--driver=12.8"]):
        scanned = Scanned(site / "twelve", *words)
        assert (scanned.fleet("gpu"), scanned.said) == (["sm_100", "sm_120"], [])
    assert len(Scanned(site / "twelve", "--gpu=Blackwell@580").fleet("gpu")) == 4
    for fleet in ("Blackwell@550", "Blackwell Ultra@570"):
        assert Scanned(site / "twelve", f"--gpu={fleet}").said == [("error", "driver-too-old", "")]


def test_a_fleet_has_a_column_for_each_gpu_and_driver(site):
    assert cli("scan", site, "--gpu", "V100@535,H100@550", "--gpu", "H100", "@", "580.65.06").stdout.splitlines()[
        :3
    ] == [
        "package     files  sm_70@535   sm_90@550   sm_90@580  oldest driver  blocked by",
        "thirteen 1  1      unrunnable  unrunnable  native     580            driver-too-old",
        "twelve 1    1      native      native      native     525",
    ]


def test_the_json_of_a_fleet(site):
    scanned = Scanned(site, "--gpu=Tesla V100-SXM2-16GB@r535; H100@12.4 H100", "--driver=580")
    assert scanned.fleet("gpu") == list(scanned.files["libk.so"]["verdicts"]) == ["sm_70", "sm_90@12.4", "sm_90@580"]
    assert [(each["driver"], each["branch"]) for each in scanned.json["fleet"]] == [
        ("12.2", 535),
        ("12.4", None),
        ("13.0", 580),
    ]


@pytest.mark.parametrize(
    "fleet",
    [
        "[V100@535, H100@550]",
        "(V100)@driver 535/(H100@550)",
        '"Tesla V100-SXM2-16GB","535.183.01"\nH100 (550.54.15)',
        "Tesla V100-SXM2-16GB, 535.183.01\nNVIDIA H100 80GB HBM3, 550.54.15\nNVIDIA H100 80GB HBM3, 550.54.15\n",
        "index, driver_version, memory.total [MiB], name\n0, 535.183.01, 16384 MiB, Tesla V100-SXM2-16GB\n"
        "0, 550.54.15, 81559 MiB, NVIDIA H100 80GB HBM3\n",
        "driver_version, compute_cap, name\n535.183.01, [N/A], Tesla V100-SXM2-16GB\n550.54.15, 9.0, NVIDIA Z1\n",
        # Without a header: a temperature, a power state, a clock, and the power drawn and allowed.
        "35, P4, 1080, 535.183.01, Tesla V100-SXM2-16GB, 300.00\n80, P0, 1980, 550.54.15, NVIDIA H100 PCIe, 412.33",
        "#N/A, 535.183.01, Tesla V100\n550.54.15, H100",
        "32: V100-SXM2-16GB, 535.183.01\n80: GPU 0: NVIDIA H100 NVL, 550.54.15",
        # srun -l, and then pdsh.
        " 0: name, driver_version\n80: name, driver_version\n 0: Tesla V100-PCIE-32GB, 535.183.01\n"
        "80: NVIDIA H100 NVL, 550.54.15",
        "a100: Tesla V100-PCIE-32GB, 535.183.01\ngpu-07.lab: 3, NVIDIA H100 NVL, 00000000:3B:00.0, 550.54.15, [N/A]",
        "\ufeffname;driver_version\r\nTesla V100-SXM2-16GB;535.183.01\r\nNVIDIA H100 PCIe;550.120\r\n",
    ],
)
def test_a_fleet_as_lists_and_nvidia_smi_write_it(site, fleet):
    found = Scanned(site, f"--gpu={fleet}").json["fleet"]
    assert [(each["arch"], each["branch"]) for each in found] == [("sm_70", 535), ("sm_90", 550)]


def test_a_fleet_from_a_file_or_a_pipe(site, tmp_path):
    text = "\ufeffdriver_version\tname\r\n\t\r\n535.183.01\tTesla V100-SXM2-16GB\r\n550.54.15\tNVIDIA H100\r\n"
    (tmp_path / "my nodes.csv").write_text(text)
    (tmp_path / "T4").write_text("B200")
    for value in ("my nodes.csv", "@my nodes.csv", "-", "/dev/stdin"):
        scanned = Scanned(site, f"--gpu={value}", "--gpu=T4", cwd=tmp_path, input=text)
        assert [(each["arch"], each["branch"]) for each in scanned.json["fleet"]] == [
            ("sm_70", 535),
            ("sm_90", 550),
            ("sm_75", None),
        ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"n1: NVIDIA H100, 550.54.15\nn2: NVIDIA-SMI has failed\n", "nodes.csv, at 'n2: NVIDIA-SMI has failed'"),
        (b"0, NVIDIA H100, 550.54.15\n1, NVIDIA Z1, 550.54.15\n", "'Z1' is not a GPU"),
        (b"name, driver_version\n", "nodes.csv names no GPU"),
        ("H100".encode("utf-16"), "UTF-8"),
    ],
)
def test_no_node_of_a_file_is_dropped(site, tmp_path, content, cause):
    (tmp_path / "nodes.csv").write_bytes(content)
    result = cli("scan", site, "--gpu=nodes.csv", cwd=tmp_path)
    assert (result.status, cause in result.stderr) == (2, True), result


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--gpu=V100", "--driver=535", "--gpu=H100", "--driver=550"], "as in --gpu V100@535"),
        (["--gpu=90", "--require=native", "--require=runnable"], "more than once"),
        (["--gpu=H100@550", "--driver=580"], "would apply to no GPU"),
        (["--gpu=H100@"], "is not a driver"),
        (["--gpu=H100@latest"], "'latest' is not a driver"),
        *(([f"--gpu=H100{gap}550"], "as in H100@550") for gap in " :-"),
        (["--gpu=NVIDIA H100, 550"], "as in H100@550"),
        (["--gpu=NVIDIA H100, 35"], "keep the header"),
        (["--gpu=H100, 550.54.15, MI300X"], "'MI300X' is not a GPU"),
        (["--gpu", "H100", "80"], "write sm_80"),
        (["--gpu=H100+"], "is not a GPU"),
        (["--gpu=@550"], "is not a GPU"),
        (["--gpu=H100@550@580"], "is not a GPU"),
    ],
)
def test_no_value_is_dropped(site, words, cause):
    result = cli("scan", site, *words)
    assert (result.status, cause in result.stderr) == (2, True), result


@pytest.mark.parametrize(
    "words", [["run", "--retry=1s", "--retry=2s", "--", "true"], ["report", "--since=1h", "--since=2h", "."]]
)
def test_other_commands_say_which_value_counts(words, tmp_path):
    assert "is given more than once; only the last value, '2" in cli(*words, cwd=tmp_path).stderr
    assert "more than once" not in cli(words[0], words[1], *words[1:2], *words[3:], cwd=tmp_path).stderr


def test_a_driver_from_the_future_is_not_taken_for_the_newest_known(tmp_path):
    for name, isa in [("known", (9, 5)), ("later", (9, 7))]:
        library_holding(tmp_path / f"lib{name}.so", fatbin(("ptx", 80, 1000), version=isa))
    scanned = Scanned(tmp_path, "--gpu=H100", "--driver=640")
    assert (scanned.verdicts("sm_90"), scanned.status) == ({"libknown.so": "jit", "liblater.so": "unknown"}, 2)
    assert scanned.fleet("driver") == [None]
    assert Scanned(tmp_path, "--gpu=H100", "--driver=620").of("liblater.so") == ["unrunnable"]


def test_a_gpu_from_the_future_is_unknown(site):
    scanned = Scanned(site / "twelve", "--gpu=sm_130,sm_125,Rubin")
    assert (scanned.of("libk.so"), scanned.status) == (["unknown", "unknown", "native"], 2)
    assert "newer than this release" in scanned.findings[0]["details"]["why"]

import pytest

from support.process import python
from support.tools import table


def evaluate(function, *texts):
    """In a child, since importing the package attaches the core."""
    code = """
        import json, sys
        from gpushim import _tools, scan

        def parse_driver(text):
            return scan("/dev/null", gpu=90, driver=text).fleet[0]["driver"]

        parse_gpus = _tools.parse_gpus

        def attempt(text):
            try:
                return globals()[sys.argv[1]](text)
            except ValueError as error:
                return {"error": str(error)}

        print(json.dumps({text: attempt(text) for text in sys.argv[2:]}))
    """
    return python(code, function, *texts).json()


def test_gpus_as_people_type_them():
    expected = {
        **{text: [90] for text in ["sm_90", "90", "9.0", "SM90", "sm_90a", "9.0+PTX", " h100 ", "90-real", "90,H200,"]},
        **{text: [89] for text in ["RTX 4090", "rtx4090", "4090", "RTX\u00a04070 Ti SUPER", "RTX 6000 Ada Generation"]},
        "NVIDIA H100 80GB HBM3": [90],
        "Tesla V100-SXM2-16GB\r\nNVIDIA A100-PCIE-40GB": [70, 80],
        "a100 RTX 4090;12.0, T4": [80, 89, 120, 75],
        "'8.0;8.6'": [80, 86],
        "A10 A100 RTX A6000": [86, 80],
        "100 10.3 sm_130": [100, 103, 130],
    }
    assert evaluate("parse_gpus", *expected) == expected


def test_names_as_drivers_and_clouds_print_them():
    names = {
        52: "Tesla M60; GeForce GTX TITAN X; Quadro M4000",
        61: "TITAN X (Pascal); Quadro P4000; NVIDIA GeForce GT 1030",
        70: "Quadro GV100; Tesla V100-DGXS-32GB; Tesla V100-SXM2-32GB-LS; GRID V100DX-16Q; V100-32G",
        75: "NVIDIA T1000 8GB; Quadro T2000; Quadro RTX 4000; GeForce RTX 2080 with Max-Q Design; GRID T4-16Q",
        80: "A100-80G; A100 40 GiB; NVIDIA A100-SXM4-40GB MIG 1g.5gb; NVIDIA A100-PG509-200; NVIDIA A800 40GB Active",
        86: "NVIDIA RTX A1000; NVIDIA RTX A400; NVIDIA RTX A500 Laptop GPU; NVIDIA A10-24Q; NVIDIA GeForce RTX 2050",
        87: "Orin (nvgpu)",
        89: "NVIDIA GeForce RTX 4090 D; 4090D; NVIDIA L2; NVIDIA RTX 4000 SFF Ada Generation; RTX 500 Ada Generation",
        90: "NVIDIA GH200 144G HBM3e; NVIDIA GH200 480GB; NVIDIA H20-3e; NVIDIA H200 NVL; NVIDIA H100L-94C",
        103: "NVIDIA B300 SXM6 AC",
        120: "NVIDIA GeForce RTX 5090 D v2; NVIDIA RTX PRO 1000 Blackwell Generation Laptop GPU",
    }
    expected = {name: [arch] for arch, listed in names.items() for name in listed.split("; ")}
    expected |= {"4090 DGX Spark": [89, 121], "sm_80 GB200": [80, 100]}
    assert evaluate("parse_gpus", *expected) == expected


def test_names_as_schedulers_and_data_sheets_write_them():
    names = {
        70: "V100-32; V100_16; gpu:v100:4",
        75: "RTX 8000; T4 15360 MiB; nvidia-tesla-t4",
        80: "a100:4; a100_3g.20gb; A100\u2011SXM4\u201180GB; “A100”; DGX A100; 8 x A100; A100x8; A100s; Ampere A100",
        86: "compute capability 8.6; 2x3090; 3090 x 2",
        89: "RTX A6000 Ada; 6000 Ada; L40-S; GeForce RTX™ 4090; 4090x2",
        90: "H100-80; 8xH100; 8\u00d7 H100; gpu:h100:8(S:0-1); nvidia-h100-mega-80gb; NVIDIA® H100 Tensor Core GPU; "
        "H100-1-10C; GPU 0: NVIDIA H200 (UUID: GPU-5d5ba0d6-d33d-2b2c-524d-9e3d8d2b8a77)",
        100: "Blackwell B200; HGX B200",
    }
    expected = {name: [arch] for arch, listed in names.items() for name in listed.split("; ")}
    expected |= {text: [80, 90] for text in ["A100/H100", "A100 and H100", "A100 & H100", "80:90", "A100 90"]}
    expected |= {"8.0 Xavier": [80, 72], "A100 and Ampere": [80, 86]}
    assert evaluate("parse_gpus", *expected) == expected


def test_a_gap_after_the_letter_of_a_series():
    expected = {text: [90] for text in ["H-100", "NVIDIA H 100", "h_100 80GB", "GH-200", "8x H-100"]}
    expected |= {"A-100": [80], "V 100": [70], "T-4, L-40S": [75, 89], "GB 200 NVL 72": [100], "A 100 H 100": [80, 90]}
    assert evaluate("parse_gpus", *expected) == expected


def test_a_number_that_may_be_no_gpu_is_refused():
    doubtful = ["H100 80", "H100 PCIe (80)", "H100/80", "V100 32", "GH200 120", "H200 141", "Hopper 80", "A100 12.0"]
    doubtful += ["T4 11.0", "H100 13.0", "RTX 5000 Ada 32A", "GeForce 50", "NVIDIA 100", "32 V100", "72 B200"]
    doubtful += ["100 H100", "80 GB200"]
    for text, result in evaluate("parse_gpus", *doubtful).items():
        assert "may be a GPU, or a size, a count or a version" in result["error"], text
    clear = {"H100, 80": [90, 80], "H100 sm_80": [90, 80], "H100 8.0": [90, 80], "A100 80": [80], "5090 12.0": [120]}
    assert evaluate("parse_gpus", *clear) == clear


def test_a_range_is_not_read_as_its_two_ends():
    for text, result in evaluate("parse_gpus", "7.0-9.0", "sm_70 - sm_90", "Volta\u2013Hopper", "V100-H100").items():
        assert "may be a range" in result["error"], text
    clear = {"- V100\n- H100": [70, 90], "70-real 90-virtual": [70, 90], "Ampere-A100": [80], "A100-sm_80": [80]}
    assert evaluate("parse_gpus", *clear) == clear


def test_virtual_gpus_are_read_as_their_chips():
    """Each stem in the driver's list, with each form of profile."""
    stems = {
        61: "GRID P40",
        70: "GRID V100D; GRID V100DX; GRID V100L; GRID V100S",
        75: "GRID T4; GRID RTX T4; GRID RTX T10; GeForce RTX T10x; GRID RTX6000; GRID RTX8000P",
        80: "GRID A100; GRID A100X; GRID A100D; GRID A100DX; NVIDIA A30; GRID A800; GRID A800D; GRID A800DX",
        86: "A2; A10; A10G; A10M; A16; A40; RTXA5000; RTXA5500; RTXA6000",
        89: "L2; L4; L20; L40; L40G; L40S; RTX5000-Ada; RTX5880-Ada; RTX6000-Ada",
        90: "H20; H20X; H100; H100L; H100XL; H100XM; H100XS; H200; H200X; H800; H800L; H800XM; GH200; GH200L",
        100: "B200X; GB200",
        103: "B300X",
        120: "RTX PRO 5000 72GB Blackwell; RTX Pro 6000 Blackwell DC; RTX PRO 4500 Blackwell DC; RTX 6000D",
    }
    profiles = ["1B", "2B4", "32", "32A", "72Q", "80C", "269C", "1-10CME", "2-32A", "3-90C", "4-32"]
    expected = {
        f"{'' if stem.startswith(('GR', 'Ge', 'NV')) else 'NVIDIA '}{stem}-{profile}": [arch]
        for arch, listed in stems.items()
        for stem in listed.split("; ")
        for profile in profiles
    }
    assert evaluate("parse_gpus", *expected) == expected


def test_every_name_in_the_drivers_own_list():
    expected = {}
    for row in table("gpu-names.tsv"):
        # Only the brand tells some chips apart, and people leave it out.
        expected.setdefault(row["name"].removeprefix("NVIDIA "), set()).add(int(row["arch"]))
    names = [*expected, *(f"NVIDIA {name}" for name in expected)]
    found = evaluate("parse_gpus", *names)
    assert {name: found[name] for name in names if found[name] != sorted(expected[name.removeprefix("NVIDIA ")])} == {}


def test_generations():
    expected = {
        "Hopper": [90],
        "ampere, Ada Lovelace": [80, 86, 89],
        "Blackwell": [100, 103, 120, 121],
        "Volta Rubin": [70, 107],
        "RTX PRO 6000 Blackwell": [120],
        "B200, Blackwell Ultra": [100, 103],
        "A100 Hopper": [80, 90],
        "RTX 5090, Blackwell": [120, 100, 103, 121],
    }
    assert evaluate("parse_gpus", *expected) == expected


@pytest.mark.parametrize(
    ("function", "texts", "accepted"),
    [
        ("parse_gpus", ["", ",", "NVIDIA", "sm_91", "9", "12.4", "550", "H1000", "RTX 6000", "MI300X", "9,0"], "sm_90"),
        ("parse_driver", ["", "latest", "sm_90", "8.0", "12.40", "340.108", "12,4", "12.4 13.0"], "550.54.14"),
    ],
)
def test_anything_else_is_told_what_is_accepted(function, texts, accepted):
    for text, result in evaluate(function, *texts).items():
        assert accepted in result["error"], text


def test_drivers_as_people_type_them():
    expected = {
        **dict.fromkeys(["12.4", "550.54.14", "550", "R550", " CUDA 12.4 ", "12.4.1", "552.22"], "12.4"),
        "13": "13.0",
        "610.43": "13.3",
        "620.70.06": "13.5",
        "625": None,
        "470.256.02": "11.4",
    }
    assert evaluate("parse_driver", *expected) == expected


def test_runs_on():
    code = """
        from gpushim._tools import runs_on
        for image in ["sm_80", "sm_86", "sm_90a", "compute_89", "compute_90a", "compute_100f", "lto_80"]:
            print(image, *[gpu for gpu in [80, 86, 89, 90, 100, 103, 120] if runs_on(image, gpu)])
    """
    assert python(code).stdout.splitlines() == [
        "sm_80 80 86 89",
        "sm_86 86 89",
        "sm_90a 90",
        "compute_89 89 90 100 103 120",
        "compute_90a 90",
        "compute_100f 100 103",
        "lto_80",
    ]

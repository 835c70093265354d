"""Environments of released packages, beside NVIDIA's wheels for CUDA 12."""

import os
import shutil

from .libraries import from_pypi
from .tools import TOOLS

CUDA_12 = {
    "cublas": "12.8.4.1",
    "cuda-cupti": "12.4.127",
    "cuda-nvrtc": "12.4.127",
    "cuda-runtime": "12.4.127",
    "cudnn": "9.1.0.70",
    "cufft": "11.2.1.3",
    "curand": "10.3.5.147",
    "cusolver": "11.6.1.9",
    "cusparse": "12.3.1.170",
    "nccl": "2.21.5",
    "nvjitlink": "12.4.127",
    "nvtx": "12.4.127",
}


def nvidia_wheel(name, release):
    return from_pypi("--no-deps", f"nvidia-{name}-cu12=={release}")


def site_with(*requirements, **releases):
    """These packages beside NVIDIA's wheels. Hard links share the files, and unlike symbolic ones keep $ORIGIN here."""
    site = TOOLS / "pypi" / "with-cuda-12" / "+".join([*requirements, *releases.values()]) / "site-packages"
    if not site.exists():
        unfinished = site.with_name("unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        wheels = [nvidia_wheel(*each) for each in {**CUDA_12, **releases}.items()]
        for part in (from_pypi(*requirements), *wheels):
            shutil.copytree(part, unfinished, copy_function=link_once, dirs_exist_ok=True)
        unfinished.rename(site)
    return site


def link_once(source, target):
    if not os.path.exists(target):  # each of NVIDIA's wheels has nvidia/__init__.py
        os.link(source, target)


def torch_site():
    return site_with("--no-deps", "torch==2.5.1", "typing_extensions")


def jax_site():
    return site_with("jax==0.6.2", "jax-cuda12-plugin==0.6.2", cudnn="9.10.2.21")

"""Whether memory stays bounded. Each round is a failed stream creation, and two loads of an image never seen before."""

from support.process import CORE, STAND_IN, run
from support.tools import build, linking


def main():
    stress = build("stress", "stress.cpp", "-O1", *linking(CORE))
    for switch in ("off", "on"):
        options = {"STAND_IN_FAIL": "cuStreamCreate=999", "GPUSHIM_RETRY": "10ms", "GPUSHIM": switch}
        early, late = map(int, run(stress, "million", STAND_IN, **options).stdout.split())
        print(f"GPUSHIM={switch}: {early} kB after 100,000 rounds, {late} kB after a million, {late / early:.3f} x")

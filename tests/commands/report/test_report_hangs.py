"""Which waits `gpushim report` calls a hang, and whom it says did not arrive."""

import pytest

from support.cluster import fault, minutes_on, report, write_process

COLLECTIVE = ("stalled", {"is_collective": True, "streams": [{"kernel": "ncclAllReduce", "has_started": True}]})
OWN_KERNEL = ("stalled", {"is_in_own_kernel": True, "streams": [{"kernel": "spin", "has_started": True}]})
IDLE, ENDED, RECOVERED, FINISHED = ((state, {}) for state in ("idle", "ended", "recovered", "finished"))


def hangs(folder, *ranks, job=9, peers=None):
    """Each rank is a list of notes, a minute apart. None is a minute without one."""
    for rank, notes in enumerate(ranks):
        findings = [
            {
                **fault("kernel-stalled", "note", state=note[0], peers=peers and peers[rank], **note[1]),
                "time": minutes_on(minute),
            }
            for minute, note in enumerate(notes)
            if note
        ]
        write_process(folder, f"n{rank}", job, rank, findings)
    return report(folder)["hangs"]


@pytest.mark.parametrize(
    ("ranks", "absent"),
    [
        ([[COLLECTIVE], [COLLECTIVE], [IDLE]], [2]),
        ([[COLLECTIVE, ENDED, IDLE], [COLLECTIVE, ENDED], [IDLE]], [2]),
        ([[COLLECTIVE, ENDED], [COLLECTIVE], [OWN_KERNEL]], [2]),
        ([[None, None, None, COLLECTIVE], [COLLECTIVE, ENDED, IDLE]], [1]),
        ([[COLLECTIVE], []], []),
        ([[OWN_KERNEL], [IDLE]], []),
    ],
    ids=["idle", "aborted", "in its own kernel", "idle after an earlier wait", "not known", "no collective"],
)
def test_who_did_not_arrive(tmp_path, ranks, absent):
    [hang] = hangs(tmp_path, *ranks)
    assert hang["absent_ranks"] == absent


@pytest.mark.parametrize(
    "ranks",
    [
        [[COLLECTIVE, ENDED], [IDLE, ENDED]],
        [[IDLE], [COLLECTIVE, ENDED, RECOVERED], [IDLE, ENDED]],
        [[COLLECTIVE, FINISHED], [IDLE]],
        [[OWN_KERNEL, ENDED], [IDLE]],
        [[IDLE], [IDLE]],
    ],
    ids=["arrived", "a spare rank", "finished", "a long kernel", "all idle"],
)
def test_what_is_no_hang(tmp_path, ranks):
    assert hangs(tmp_path, *ranks) == []


@pytest.mark.parametrize(("peers", "absent"), [(["a:1", "a:1"], [1]), (["a:1", "b:1"], [])])
def test_without_a_job_only_ranks_that_meet_are_one_launch(tmp_path, peers, absent):
    [hang] = hangs(tmp_path, [COLLECTIVE], [IDLE], job=None, peers=peers)
    assert hang["absent_ranks"] == absent

"""Unique jobs: at most one unfinished job for each key. A later call keeps that job, replaces it or debounces it.

A key is a record that is written in the same commit as its job, guarded so that it must not exist yet. That job is the
key's *owner*. So a call costs nothing more unless the key is taken. A call that would replace the owner then waits in
the key's line, until the caller or the key's keeper picks the next owner and merges the other jobs into it.

Read `keys.py` first (what is stored), then `enqueueing.py` (taking a key) and `moves.py` (freeing it). `resolution.py`
picks the next owner, `options.py` checks the options, and `shared_jobs.py` is only for workflows' steps.
"""

from functools import partial

from duly.client.core import Core
from duly.client.extend.stages import Stage
from duly.features import merging
from duly.features.unique import moves, resolution
from duly.features.unique.enqueueing import DuplicateJob, on_enqueue, with_key
from duly.features.unique.keys import FEATURE, KIND, MEMBER_KEYS
from duly.features.unique.options import JOB_OPTIONS, check_unique

__all__ = ["DuplicateJob", "install"]


def install(core: Core) -> None:
    hooks = core.hooks
    hooks.task_options["unique"] = check_unique
    hooks.job_options.update(JOB_OPTIONS)
    hooks.on_enqueue(partial(on_enqueue, core), ("unique", *JOB_OPTIONS), stage=Stage.DEDUPLICATE)
    hooks.add_shortcut(with_key, ("unique", "key"))
    hooks.on_move(moves.on_move, FEATURE, stage=Stage.DEDUPLICATE)
    hooks.on_move(moves.on_fused_job_move, MEMBER_KEYS, stage=Stage.DEDUPLICATE)
    merging.install(core)
    hooks.keepers[KIND] = partial(resolution.run_turn, core)
    # After every hook that can call a start off, or a job would free its key and then go on waiting.
    hooks.on_start(moves.on_start, moves.must_record_start, stage=Stage.ADMITTED)

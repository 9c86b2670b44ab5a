"""Unique jobs: at most one job for each key, which a later call gives way to, replaces or debounces."""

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

"""Unique jobs: at most one job for each key, which a later call gives way to, replaces or debounces."""

from functools import partial

from duly.client.core import Core
from duly.features import merging
from duly.features.unique import moves, resolution
from duly.features.unique.enqueueing import DuplicateJob, on_enqueue, with_key
from duly.features.unique.keys import FEATURE, KIND, MEMBER_KEYS
from duly.features.unique.options import JOB_OPTIONS, check_unique

__all__ = ["DuplicateJob", "install", "install_at_start"]


def install(core: Core) -> None:
    hooks = core.hooks
    hooks.task_options["unique"] = check_unique
    hooks.job_options.update(JOB_OPTIONS)
    hooks.on_enqueue(partial(on_enqueue, core), ("unique", *JOB_OPTIONS))
    hooks.add_shortcut(with_key, ("unique", "key"))
    hooks.on_move(moves.on_move, FEATURE)
    hooks.on_move(moves.on_fused_job_move, MEMBER_KEYS)
    merging.install(core)
    hooks.keepers[KIND] = partial(resolution.run_turn, core)


def install_at_start(core: Core) -> None:
    """After every hook that can call a start off, or a job would free its key and then go on waiting."""
    core.hooks.on_start(moves.on_start, moves.must_record_start)

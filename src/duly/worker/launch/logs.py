"""Sets up the log of a worker, and keeps it from being switched off by accident."""

import logging

from duly.client.extend.events import log


def log_to_stderr(level: int) -> None:
    """Log to standard error, unless the app has set up logging itself. Call this after the app is imported."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s[%(process)d]: %(message)s", level=level)
    if not log.level:
        log.setLevel(level)
    keep_enabled()


def keep_enabled() -> None:
    """Enable duly's loggers again. By default, `dictConfig` and `fileConfig` disable all that they do not name.

    A lifespan or a job may call those at any time. To quieten duly on purpose, set the level of its logger.
    """
    if log.disabled:
        for name, logger in log.manager.loggerDict.copy().items():
            if name.partition(".")[0] == log.name and isinstance(logger, logging.Logger):
                logger.disabled = False

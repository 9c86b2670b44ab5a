"""The current code opens each stored format, and finishes its work. `scripts/remake-formats` makes the dumps."""

import pytest

from duly.model.reads import Messages
from duly.model.rows import STATES
from duly.runtime.procedures import read
from formats.dumps import DUMPS, FOLDER
from formats.sample import SampleApp
from support.jobs import counts

FORMATS = sorted(int(path.name) for path in FOLDER.glob("[0-9]*"))


@pytest.mark.parametrize("number", FORMATS)
def test_work_that_was_stored_in_mid_flight_is_finished(store_kind, url, number):
    dump, sample = DUMPS[store_kind](url), SampleApp()
    dump.restore((FOLDER / str(number) / dump.name).read_text(encoding="utf-8"))
    with sample.at(url):
        app = sample.app
        assert app.checkup.migrate() == (number, FORMATS[-1]), "the newest format has no dump"
        assert counts(app).keys() == set(STATES)
        if number == FORMATS[-1]:
            messages = app.core.client.run(read(Messages(1000)))
            assert {message.kind for message in messages} == app.core.hooks.keepers.keys()
    sample.finish(url, has_pipelines=number > 1)

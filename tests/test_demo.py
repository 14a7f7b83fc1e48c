import re

import pytest

from examples.demo import website
from tests.support.demos import running


@pytest.mark.timeout(400)
def test_the_demo_hands_out_real_websites_and_leaves_nothing():
    with running("demo") as demo:
        demo.read_until("5. ")
        assert sum("website.py" in line for line in demo.processes()) >= 2
        assert demo.finish() == 0
        demo.assert_nothing_is_left()
    assert "2 passed" in demo.output
    cold, warm, stopped, started, expired = re.findall(r"GET http://127\.0\.0\.1:\d+/ -> (.*)", demo.output)
    assert re.fullmatch(r"Hello from site-\w+", cold)
    assert cold != warm == started
    assert stopped == expired == "connection refused"
    assert len(re.findall(r"Ready in \d+ ms", demo.output)) == 2
    before, after = (set(names.split(", ")) for names in re.findall(r"Its free handles are (.*)\.", demo.output))
    assert len(before) == len(after) == 2
    taken = {warm.removeprefix("Hello from "), re.search(r"(site-\w+) has been destroyed", demo.output)[1]}
    assert taken == before
    assert before.isdisjoint(after)


def test_starting_and_stopping_a_website_can_be_repeated(tmp_path):
    website.stop(tmp_path / "never-built")
    website.build(tmp_path, "Hello")
    try:
        url = website.start(tmp_path)
        assert (website.start(tmp_path), website.fetch(url)) == (url, "Hello")
    finally:
        website.stop(tmp_path)
    website.stop(tmp_path)
    with pytest.raises(ConnectionRefusedError):
        website.fetch(url)

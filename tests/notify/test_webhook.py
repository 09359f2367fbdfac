import socket
import stat
import sys
import time
from email.utils import formatdate

import pytest

from everlearn import FileError, InputError
from everlearn._notify import outbox, request, webhook
from everlearn._notify.messages import alarm_message, group_message
from everlearn._notify.webhook import Status, Webhook, check_url
from tests.webhooks import SECRET, Receiver, wait_until


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(webhook, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(webhook, "_LONGEST_PAUSE", 0.004)


def posted(url, keys, path=None):
    hook = Webhook(url, path)
    for key in keys:
        hook.post(key, {"text": key})
    return hook


def texts(receiver):
    return "".join(message["text"] for message in receiver.taken)


def test_messages_go_out_once_and_in_order_through_failures():
    with Receiver(503, 429, 200, 500) as receiver:
        hook = posted(receiver.url, "abac")
        hook.close(60)
    assert (texts(receiver), hook.status()) == ("abc", Status(0, None, 0))
    path, headers, _ = receiver.asked[0]
    assert (path, headers["Content-Type"]) == (f"/hooks/{SECRET}", "application/json")


@pytest.mark.parametrize("refusal", [[400], [(307, {"Location": "/elsewhere"})], [500] * 12])
def test_a_refused_message_does_not_block_the_next(refusal):
    with Receiver(*refusal) as receiver:
        hook = posted(receiver.url, "ab")
        hook.close(60)
    assert (texts(receiver), hook.status()) == ("b", Status(0, None, 1))
    assert {path for path, _, _ in receiver.asked} == {f"/hooks/{SECRET}"}


def test_a_restart_delivers_what_waited_and_repeats_nothing(tmp_path):
    with Receiver(200, usual=503) as down, Receiver() as up:
        hook = posted(down.url, "abc", tmp_path / "outbox")
        wait_until(lambda: len(down.asked) > 20)
        for file in tmp_path.iterdir():
            assert SECRET.encode() not in file.read_bytes()
            assert sys.platform == "win32" or stat.S_IMODE(file.stat().st_mode) == 0o600
        hook.close(0)
        assert hook.status() == Status(2, "127.0.0.1 answered 503 Service Unavailable", 0)
        posted(up.url, "abd", tmp_path / "outbox").close(60)
    assert (texts(down), texts(up)) == ("a", "bcd")


def test_a_silent_receiver_delays_nobody_and_the_oldest_make_room(monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 3)
    with Receiver() as receiver:
        receiver.may_answer.clear()
        hook = posted(receiver.url, "a")
        wait_until(lambda: receiver.asked)
        for key in "bcdef":
            hook.post(key, {"text": key})
        assert (hook.status().waiting, hook.status().lost, receiver.taken) == (3, 3, [])
        receiver.may_answer.set()
        hook.close(60)
    assert texts(receiver) == "adef"


def test_pauses_double_and_mind_retry_after(monkeypatch):
    monkeypatch.setattr(webhook, "_LONGEST_PAUSE", 0.002)
    later = formatdate(time.time() + 1000, usegmt=True)
    asks = [(429, {"Retry-After": value}) for value in ("soon", "7", later, "9" * 20)]
    with Receiver(503, 503, *asks) as receiver:
        hook, pauses = Webhook(receiver.url, None), []
        hook._closed.wait = pauses.append
        hook.post("a", {"text": "a"})
        hook.close(60)
    assert pauses == [0.001, 0.002, 0.002, 7, pytest.approx(1000, abs=60), 3600]


def test_failures_name_the_host_alone(monkeypatch):
    monkeypatch.setattr(request, "_TIMEOUT", 0.05)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        url = f"http://me:{SECRET}@127.0.0.1:{own.getsockname()[1]}/{SECRET}"
        assert request.send(url, b"{}").words.startswith("cannot reach 127.0.0.1: ")
        own.listen()
        assert request.send(url, b"{}").words == "cannot reach 127.0.0.1: timed out"


def test_a_login_in_the_address_is_sent_as_a_header():
    with Receiver() as receiver:
        assert request.send(receiver.url.replace("//", "//me:p%40ss@"), b"{}") is None
    assert receiver.asked[0][1]["Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        (f"127.0.0.1/{SECRET}", "starts with http"),
        (f"file:///{SECRET}", "starts with http"),
        (f"http://127.0.0.1/{SECRET}\n", "a space"),
        (f"http:///{SECRET}", "host or port"),
        (f"http://a..b/{SECRET}", "host or port"),
        (f"http://127.0.0.1:{SECRET}", "host or port"),
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(url, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        check_url(url)
    assert SECRET not in str(refusal.value)


def test_a_damaged_outbox_is_named(tmp_path):
    (tmp_path / "outbox").write_text("no database" * 20)
    with Receiver() as receiver, pytest.raises(FileError, match=r"cannot open .*outbox"):
        Webhook(receiver.url, tmp_path / "outbox")


def test_users_text_stays_text():
    shared = {"source": "a&b", "id": 7, "time": 86400.5, "nearest_label": "<@U1>"}
    alarm = alarm_message(camera="<!channel>\n", cause="new_look", summary="*Blur*.", **shared)
    assert alarm["text"] == r"Alarm 7 in a&amp;b, camera &lt;!channel&gt;\n: *Blur*."
    assert (alarm["mrkdwn"], alarm["parse"], alarm["camera"]) == (False, "none", "<!channel>\n")
    assert alarm["time"] == "1970-01-02T00:00:00+00:00"
    group = group_message(cameras=["left", "right", "left"], size=9, **shared)
    assert group["text"] == (
        "New group in a&amp;b, cameras left, right: 9 images of a new kind, most like &lt;@U1&gt;."
    )
    assert (group.keys(), group["camera"], group["size"]) == (alarm.keys(), None, 9)
    assert group_message(cameras=["left"] * 2, size=9, **shared)["camera"] == "left"

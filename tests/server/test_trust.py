"""Quality, review and the audit, over HTTP and on the page."""

import json

import pytest

import everlearn
from tests.server.browsing import PHONE, headline, press, told, visit
from tests.server.serving import KNOWN, contents, ids, mixed, serving, swatches, washed_out


def test_quality_is_the_librarys(client, path):
    assert client.read("/quality") == json.loads(json.dumps(everlearn.load(path).quality()))
    client.do("/classes/merge", labels=[*KNOWN], into="cloth")
    assert "two classes" in client.get("/quality").json()["detail"]


def test_review_is_the_librarys_and_comes_only_when_asked_for(path):
    files = mixed([*KNOWN, "pink"], 10, start=100)
    with serving(path, on_disk=False) as client:
        assert "review" not in client.predict(files)[0]
    with serving(path, precision=0.9) as client:
        flags = [each["review"] for each in client.predict(files)]
    answers = everlearn.load(path).predictor().answer(contents(files))
    assert flags == answers.needs_review(0.9).tolist()
    assert 10 <= sum(flags) < 20


def test_too_few_lessons_send_all_to_review_and_the_overview_says_why(path):
    with serving(path, precision=0.999) as client:
        assert all(each["review"] for each in client.predict(swatches("red", 5, start=100)))
        assert len(client.read("/inbox")["doubtful"]) == 5
        assert "more images" in client.read("/overview")["review_obstacle"]


def test_the_inbox_begins_with_one_of_each_look(client):
    client.predict([*swatches("yellow", 2), *swatches("pink", 2)])
    first, second, *_ = client.read("/inbox")["doubtful"]
    assert {first["name"][0], second["name"][0]} == {"y", "p"}


def test_an_audit_is_drawn_from_all_traffic_and_gives_an_interval(client):
    client.predict([*swatches("red", 100, start=100), *swatches("pink", 100)], camera="left")
    audit = client.read("/audit")
    offered, kinds = audit["offered"], [each["image"]["name"][0] for each in audit["offered"]]
    assert (audit["live"], len(offered), {*kinds}) == (None, 20, {"r", "p"})
    client.do("/inbox/teach", images=ids(each["image"] for each in offered[:3]), label="red")
    assert client.read("/audit") == audit
    for each, kind in zip(offered, kinds, strict=True):
        audit = client.do(f"/audit/{each['id']}", right=kind == "r")
    low, high = audit["live"]["interval"]
    assert low < audit["live"]["accuracy"] == pytest.approx(kinds.count("r") / 20)
    assert 0.25 < high - low < 0.45
    assert audit["passed"]["accuracy"] == 1
    assert not {*ids(offered)} & {*ids(audit["offered"])}
    assert client.do(f"/audit/{offered[0]['id']}", right=None)["live"]["n_images"] == 19
    assert client.post("/audit/999", json={"right": True}).status_code == 404


def test_the_answers_of_a_forgotten_class_do_not_block_the_audit(client):
    client.predict([*swatches("red", 60, start=100), *swatches("blue", 5, start=100)])
    client.do("/classes/forget", label="red")
    assert [each["label"] for each in client.read("/audit")["offered"]] == ["blue"] * 5


def test_the_page_audits_and_settles_an_alarm_by_keyboard_on_a_phone(browser, client):
    name = "<i>belt</i>"
    client.predict(mixed(KNOWN, 3, start=100), camera="left")
    client.predict(washed_out(mixed(KNOWN, 20, start=110)), camera=name)
    (alarm,) = client.read("/alarms")["alarms"]
    with visit(browser, f"{client.url}/#quality", viewport=PHONE) as page:
        headline(page, "right on images like its lessons")
        page.get_by_role("button", name="Right", exact=True).press("Enter")
        page.get_by_text("from 1 check").first.wait_for()
        page.keyboard.press("Tab")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        told(page, "Noted as wrong")
        assert client.read("/audit")["live"]["accuracy"] == 0.5
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("link", name="Overview").press("Enter")
        page.get_by_role("button", name=name).press("Enter")
        page.get_by_role("heading", name=f"Recent traffic of {name}").wait_for()
        page.get_by_role("button", name="Accept as normal").press("Enter")
        told(page, "Accepted")
        assert client.read("/alarms")["alarms"] == [{**alarm, "status": "accepted"}]
        press(page, "Undo")
        told(page, "open again")
        assert client.read("/alarms")["alarms"] == [alarm]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import everlearn
from tests.server.browsing import PHONE, choose, classes, headline, press, stored, told, visit
from tests.server.serving import KNOWN, TOKEN, changing_traffic, serving, swatches, trained

pytestmark = pytest.mark.slow

AWKWARD = ("<img src=x onerror=alert(1)>", "</script><b>&amp;#/%?+", "w" * 150)


def test_a_newcomer_teaches_and_tries_with_no_model_file(browser, tmp_path):
    for colour in ("green", "blue"):
        (folder := tmp_path / "photos" / colour).mkdir(parents=True)
        for name, content in [*swatches(colour, 6), (".DS_Store", b"x"), ("notes.txt", b"x")]:
            (folder / name).write_bytes(content)
    with serving(tmp_path / "new.safetensors") as client, visit(browser, client.url) as page:
        headline(page, "Teach it a first class")
        choose(page, "Teach", [*swatches("red", 5), ("torn.png", b"torn")])
        page.locator(".naming input:focus").wait_for()
        page.keyboard.type("red\n")
        page.locator(".naming").get_by_text("Cannot read torn.png").wait_for()
        press(page, "Teach 5 images")
        told(page, "Taught 5 images as red")

        page.locator("input[webkitdirectory]").set_input_files(tmp_path / "photos")
        press(page, "Teach all 2 folders as classes")
        page.locator(".naming").first.wait_for(state="detached")
        assert classes(client) == {"red": 5, "green": 6, "blue": 6}

        page.get_by_role("link", name="Classes").click()
        dropped = page.evaluate_handle(
            "bytes => { const data = new DataTransfer();"
            "data.items.add(new File([new Uint8Array(bytes)], 'a.png')); return data; }",
            list(swatches("blue", 1, 50)[0][1]),
        )
        page.get_by_role("group", name="Try").dispatch_event("drop", {"dataTransfer": dropped})
        page.locator(".verdicts").get_by_text("blue").wait_for()
        assert client.read("/status")["n_answered"] == 0


def test_groups_are_named_dismissed_and_restored_by_keyboard_alone(browser, alarmed):
    first, second = alarmed.read("/groups")["groups"]
    with visit(browser, alarmed.url) as page:
        headline(page, "2 new groups")
        page.get_by_role("link", name="Open the inbox").press("Enter")
        headline(page, "2 new groups to name")
        for key in ("Tab", "Tab", "ArrowRight", "Space", "Tab"):
            page.keyboard.press(key)
        page.keyboard.type("ionic u\n")
        told(page, "as ionic u")
        ids = [image["id"] for image in first["images"]]
        assert stored(alarmed, "ionic u") == {*ids} - {ids[1]}

        headline(page, "1 new group to name")
        # The nearest class, the grid, the name, Teach and Dismiss.
        for key in ("Tab",) * 5 + ("Enter",):
            page.keyboard.press(key)
        told(page, f"Dismissed group {second['id']}")
        assert alarmed.read("/groups")["groups"] == []
        page.get_by_role("button", name="Undo").press("Enter")
        told(page, "Back in the inbox")
        headline(page, "1 new group to name")


def test_the_inbox_opens_though_its_first_answer_never_comes(browser, alarmed):
    with visit(browser, alarmed.url) as page:
        headline(page, "2 new groups")
        page.route("**/inbox", lambda route: route.abort(), times=1)
        page.get_by_role("link", name="Open the inbox").click()
        headline(page, "2 new groups to name")


def test_doubtful_images_are_settled_by_arrows_and_enter(browser, client):
    client.predict([*swatches("pink", 2), *swatches("yellow", 2)])
    doubts = client.read("/inbox")["doubtful"]
    with visit(browser, f"{client.url}/#inbox") as page:
        headline(page, "4 doubtful images")
        for key in ("Tab",) * 7 + (
            "ArrowDown",
            "ArrowDown",
            "Enter",
            "ArrowUp",
            "Enter",
            "ArrowDown",
        ):
            page.keyboard.press(key)
        page.keyboard.type("pink\n")
        told(page, "Taught 1 image as pink")
    for doubt, label in ((doubts[0], doubts[0]["guesses"][1]["label"]), (doubts[2], "pink")):
        assert doubt["id"] in stored(client, label)
    assert client.read("/status")["n_seen"] == 122


def test_classes_are_mended_renamed_merged_forgotten_and_brought_back(browser, client):
    client.learn(swatches("blue", 1, 50), "red")
    with visit(browser, f"{client.url}/#classes") as page:
        page.get_by_role("button", name="Move it").first.click()
        told(page, "Moved 1 image to blue")
        page.get_by_role("link", name="red").click()
        page.get_by_role("checkbox").first.click()
        press(page, "Remove")
        told(page, "Removed 1 image")
        press(page, "Rename")
        page.keyboard.type("warm\n")
        headline(page, "warm")
        assert classes(client) == {"warm": 39, "green": 40, "blue": 41}

        press(page, "Merge")
        page.get_by_role("dialog").get_by_role("combobox").select_option("green")
        press(page, "Merge", page.get_by_role("dialog"))
        headline(page, "green")
        press(page, "Forget")
        page.keyboard.press("Escape")
        assert classes(client) == {"green": 79, "blue": 41}
        press(page, "Forget")
        press(page, "Forget", page.get_by_role("dialog"))
        headline(page, "1 class,")
        press(page, "Undo", page.locator("main"))
        headline(page, "2 classes,")


def test_on_a_phone_every_screen_fits_and_users_text_stays_text(browser, tmp_path):
    trained(labels=AWKWARD).save(path := tmp_path / "<i>model.safetensors")
    with serving(path) as client, visit(browser, client.url, viewport=PHONE) as page:
        client.predict([(f"<u>{'n' * 90}", content) for _, content in changing_traffic()])
        client.learn(swatches("blue", 1, 50), AWKWARD[0])
        client.read("/status")
        screens = {
            "overview": ".alarm",
            "inbox": ".naming",
            "classes": ".suspect",
            "classes/%3C%2Fscript%3E%3Cb%3E%26amp%3B%23%2F%25%3F%2B": ".tile",
            "api": ".route",
        }
        words = ""
        for place, sign in screens.items():
            page.goto(f"{client.url}/#{place}")
            page.locator(sign).first.wait_for()
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], place
            assert page.locator("i, u, main script, img[src]:not([src^='blob:'])").count() == 0
            words += page.inner_text("body")
        assert all(text in words for text in (*AWKWARD, path.name))


def test_the_token_is_asked_for_and_opens_the_pictures_too(browser, path):
    with serving(path, TOKEN) as client, visit(browser, client.url) as page:
        headline(page, "needs its token")
        page.keyboard.type("wrong\n")
        page.get_by_text("That token was refused").wait_for()
        page.keyboard.type(f"{TOKEN}\n")
        page.locator(".classes img[src]").first.wait_for()
        page.reload()
        headline(page, "Ready to tell 3 classes apart")
        assert TOKEN not in page.url


def test_docs_list_every_route(browser, client):
    paths = client.read("/openapi.json")["paths"]
    with visit(browser, f"{client.url}/docs") as page:
        page.locator(".route").first.wait_for()
        assert {*page.locator(".route summary code").all_inner_texts()} == paths.keys()


def test_a_lost_connection_is_shown_and_typed_work_is_kept(browser, alarmed):
    with visit(browser, f"{alarmed.url}/#inbox") as page:
        field = page.locator(".naming").first.get_by_role("combobox")
        field.fill("pink")
        page.context.set_offline(True)
        field.press("Enter")
        page.get_by_role("alert").get_by_text("keeps trying").wait_for()
        page.context.set_offline(False)
        page.get_by_role("alert").wait_for(state="hidden")
        field.press("Enter")
        told(page, "as pink")


def test_a_page_on_another_port_cannot_teach_it(browser, client, path):
    class OtherSite(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    script = """async ([url, bytes]) => {
        const body = new FormData();
        body.append("label", "planted");
        body.append("files", new File([new Uint8Array(bytes)], "a.png"));
        await fetch(url, {method: "POST", mode: "no-cors", body}).catch(() => {});
    }"""
    with HTTPServer(("127.0.0.1", 0), OtherSite) as other, closing(browser.new_page()) as page:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        page.evaluate(script, [f"{client.url}/learn", list(swatches("pink", 1)[0][1])])
        page.goto("about:blank")
        other.shutdown()
    assert 'status="403"} 1.0' in client.get("/metrics").text
    assert everlearn.load(path).classes_.tolist() == sorted(KNOWN)

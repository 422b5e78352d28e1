"""The job's page in real Chromium, against a running job."""

import json
import re
import shutil
import signal
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from job import PATIENCE_SECONDS, table

KEY = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
BEYOND_A_DOUBLE = 2**53 + 1
TOKEN = "only-for-these-tests"
QUIET = ["background-networking", "component-update", "sync", "quic", "gpu"]

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        arguments = ["--no-first-run", *(f"--disable-{part}" for part in QUIET)]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


@pytest.fixture
def page(browser):
    """No script may fail or break the page's policy, and nothing may be asked of any server but the job's."""
    page, faults, servers = browser.new_page(), [], set()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: line.text.startswith("Failed to load resource") or faults.append(line.text))
    page.on("request", lambda request: servers.add(request.url.split("/")[2]))
    yield page
    page.close()
    assert not faults and len(servers) == 1


def payments(*pairs):
    return [{"value": json.dumps({"id": BEYOND_A_DOUBLE, "card": card, "ts": second})} for card, second in pairs]


@pytest.fixture
def topic(job, kafka):
    topic = kafka.topic()
    topic.send(*payments((KEY, 1), (KEY, 2), (KEY, 3), ("plain", 4), ("last", 5)), {"value": KEY})
    columns = "id BIGINT, card STRING NOT NULL, ts TIMESTAMP(3), WATERMARK FOR ts AS ts"
    job.define(
        table("payments", columns, topic.options | {"timestamp-unit": "s"}),
        f"""{table("cards", "PRIMARY KEY (card) NOT ENFORCED", {"connector": "serve"})}
        AS SELECT card, id, COUNT(*) OVER (PARTITION BY card ORDER BY ts) AS n FROM payments""",
    )
    return topic


def test_it_shows_a_running_job_and_its_data_as_text(job, topic, page):
    job.listen()
    page.goto(job.address)
    expect(page.locator("#phase")).to_have_text("running")
    for panel in ["#hot", "#results", "#rejected"]:
        expect(page.locator(panel)).to_contain_text(KEY)
    expect(page.locator("#hot .item").first).to_contain_text("75%")
    expect(page.locator("#tables")).to_contain_text("holds the watermark")
    expect(page.locator("#warnings")).to_contain_text("set aside 1 row")

    page.get_by_role("button", name="over by").click()
    expect(page.locator("#details")).to_contain_text("5 rows in · 4 out")
    topic.send(*payments(("plain", 6)))
    expect(page.locator("#graph .flowing").first).to_be_attached()
    expect(page.locator("#details")).to_contain_text("6 rows in · 5 out")
    for plot in ["#throughput", "#lag", "#delay", "#checkpoints"]:
        expect(page.locator(f"{plot} :is(polyline, rect)").first).to_be_attached()

    values, ask = page.locator("#answer .value"), page.get_by_role("button", name="Ask")
    page.get_by_label("card", exact=True).fill(KEY)
    ask.click()
    expect(values).to_have_text([KEY, str(BEYOND_A_DOUBLE), "3"])
    page.get_by_label("Question").select_option(label="Score an event for cards")
    page.get_by_label("An event of payments").fill(payments((KEY, 9))[0]["value"])
    ask.click()
    expect(values).to_have_text([KEY, str(BEYOND_A_DOUBLE), "4"])
    page.get_by_label("An event of payments").fill("{")
    ask.click()
    expect(page.locator("#answer")).to_contain_text("not valid JSON")
    assert page.evaluate("window.ran") is None and page.locator("main :is(script, img)").count() == 0

    job.kill()
    expect(page.locator("#phase")).to_have_text("not answering")


def test_it_asks_for_the_token(job, topic, page):
    job.environment["SAMESTREAM_TOKEN"] = TOKEN
    job.listen()
    assert [job.get(path)[0] for path in ["healthz", "metrics", "v1/status"]] == [200, 401, 401]
    page.goto(job.address)
    for token, shown in [("another", "#refused"), (TOKEN, "#graph .sink")]:
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Open").click()
        expect(page.locator(shown)).to_be_visible()


def test_the_demo_prints_its_address_and_stays_until_it_is_interrupted(job, page):
    command = [job.binary, "demo", "--payments", "1000", "--listen"]
    job.process = subprocess.Popen(command, env=job.environment, stderr=subprocess.PIPE, text=True)
    page.goto(re.search(r"http://\S+", job.process.stderr.readline())[0])
    expect(page.locator("#hot")).to_contain_text("grocer")
    job.process.send_signal(signal.SIGINT)
    assert job.process.wait(PATIENCE_SECONDS) == 0

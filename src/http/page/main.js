// Fetches the job's status once a second, and has each part of the page show it.

import { prepareQuestions } from "./ask.js";
import { byId, duration } from "./dom.js";
import { showGraph } from "./graph.js";
import { showPanels } from "./panels.js";
import { showPlots } from "./plots.js";
import { hasToken, keepToken, request } from "./server.js";

const POLL_MS = 1000;
/** Rates are taken over this many polls, since rows come in bursts. */
const RATE_POLLS = 4;

let statuses = [];

function showPhase(text, tone) {
  Object.assign(byId("phase"), { textContent: text, className: `pill ${tone}` });
}

function show(status) {
  // A run that is starting has no steps yet, so it gives no rates.
  const isComparable = (earlier) => earlier.started_ms === status.started_ms && earlier.steps.length > 0;
  statuses = [...statuses.filter(isComparable), status].slice(-RATE_POLLS);
  document.title = `${status.job} · samestream`;
  byId("job").textContent = status.job;
  byId("uptime").textContent = `for ${duration(status.now_ms - status.started_ms)}`;
  const isRunning = status.phase === "running";
  showPhase(isRunning && !status.caught_up ? "catching up" : status.phase, isRunning && status.caught_up ? "good" : "warn");
  showPlots(status);
  showGraph(status, statuses[0]);
  showPanels(status);
}

const isPaused = () => byId("pause").ariaPressed === "true";

async function poll() {
  if (!document.hidden && !isPaused()) {
    const status = await request("v1/status").catch((error) => error);
    const isLocked = status.status === 401;
    byId("login").hidden = !isLocked;
    byId("main").classList.toggle("stale", status instanceof Error);
    if (isLocked) {
      [byId("main").hidden, byId("refused").hidden] = [true, !hasToken()];
      return showPhase("locked", "warn");
    }
    if (status instanceof Error) {
      showPhase("not answering", "bad");
    } else {
      byId("main").hidden = false;
      show(status);
      prepareQuestions(status);
    }
  }
  setTimeout(poll, POLL_MS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value);
  byId("login").reset();
  byId("login").hidden = true;
  poll();
});

byId("pause").addEventListener("click", () => {
  Object.assign(byId("pause"), { ariaPressed: String(!isPaused()), textContent: isPaused() ? "Pause" : "Resume" });
});

byId("sink").addEventListener("change", () => showPanels(statuses.at(-1)));

poll();

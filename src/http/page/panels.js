// Findings, sources, hot keys, recent results and rows set aside.

import { byId, clipped, count, duration, element, empty, fill, percent } from "./dom.js";

const SHOWN_PARTITIONS = 50;
const WEIGHT = "$weight";

/** The engine writes names in backticks. */
const withCode = (text) => text.split("`").map((part, place) => (place % 2 === 1 ? element("code", part) : part));

const finding = ({ warning, what, remedy }) =>
  element(`p.finding.${warning ? "warn" : "note"}`, element("b", withCode(what)), element("span", withCode(remedy)));

function partition({ name, backlog, lag, holds_watermark }) {
  const state = { unknown: "unreachable", empty: "caught up", some: lag === null ? "has more" : `lag ${count(lag)}` }[backlog];
  const holds = holds_watermark && element("span.tag", "holds the watermark");
  return element("div.item", clipped("span", name), holds, element(`span.value.${backlog === "unknown" ? "bad" : "faint"}`, state));
}

function table({ name, rows, late, checks, partitions, ended }) {
  const weight = (each) => (each.backlog === "unknown" ? 2 : Number(each.holds_watermark));
  const shown = partitions.length > SHOWN_PARTITIONS ? partitions.toSorted((left, right) => weight(right) - weight(left) || right.lag - left.lag) : partitions;
  const counted = (label, number) => element("div.item", label, element(`span.value.${number > 0 ? "warn" : "faint"}`, count(number)));
  return element(
    "div.group",
    element("h3", clipped("span", name), element("span.faint", `${count(rows)} rows${ended ? ", ended" : ""}`)),
    shown.slice(0, ended ? 0 : SHOWN_PARTITIONS).map(partition),
    counted(element("span", "late rows"), late),
    checks.map((check) => counted(clipped("span", `failed ${check.name}`), check.failed)),
  );
}

function hotKeys({ number, description, state }) {
  const bar = ({ key, share }) => {
    const filled = element("i");
    filled.style.width = `${100 * share}%`;
    const text = key.map((value) => value ?? "NULL").join(", ");
    return element("div.item", clipped("code.key", text), element("span.bar", filled), element("span.value.share", percent(share)));
  };
  const title = element("h3", clipped("span", `#${number} ${description[0]}`), element("span.faint", `skew ${percent(state.skew)}`));
  return element("div.group", title, state.hot_keys.length > 0 ? state.hot_keys.map(bar) : element("div.item.faint", "No key stands out."));
}

function results({ columns, recent }) {
  if (recent.length === 0) return empty("It has had no rows in this run.");
  const isNumber = columns.map((_, place) => recent.every((row) => !Number.isNaN(Number(row[place]))));
  const side = (place) => (isNumber[place] ? ".number" : "");
  const cell = (value, place) => (value === null ? element(`td.faint${side(place)}`, "NULL") : clipped(`td${side(place)}`, value));
  const head = columns.map((name, place) => element(`th${side(place)}`, name === WEIGHT ? "change" : name));
  return element("table", element("tr", head), recent.toReversed().map((row) => element("tr", row.map(cell))));
}

function rejected({ table, position, reason, payload, at_ms }, now_ms) {
  const place = [table, position?.replace(`${table}, `, ""), `${duration(now_ms - at_ms)} ago`].filter(Boolean).join(" · ");
  return element("div.reject", element("p", withCode(reason)), payload !== null && clipped("code.payload", payload), clipped("p.faint", place));
}

function chosenSink(sinks) {
  const select = byId("sink");
  fill(select, sinks.map(({ name }) => new Option(name, name)));
  return sinks.find(({ name }) => name === select.value);
}

export function showPanels(status) {
  const orElse = (items, text) => (items.length > 0 ? items : empty(text));
  fill(byId("warnings"), status.findings.filter(({ warning }) => warning).map(finding));
  fill(byId("notes"), status.findings.filter(({ warning }) => !warning).map(finding));
  fill(byId("tables"), orElse(status.tables.map(table), "None is open yet."));
  const keyed = status.steps.filter((step) => step.state?.skew > 0);
  const hottestFirst = keyed.toSorted((left, right) => Math.round(10 * right.state.skew) - Math.round(10 * left.state.skew));
  fill(byId("hot"), orElse(hottestFirst.map(hotKeys), "No keyed step has had rows lately."));
  const sink = chosenSink(status.sinks);
  fill(byId("results"), sink ? results(sink) : empty("No sink is open yet."));
  byId("set-aside").textContent = `${count(status.set_aside)} in this run`;
  fill(byId("rejected"), orElse(status.rejected.toReversed().map((row) => rejected(row, status.now_ms)), "None lately."));
}

// The job's tables, steps and sinks from left to right, with the rows a second that leave each.

import { byId, bytes, count, duration, element, fill, percent, shape, short } from "./dom.js";

/** What is on the page: the run that it is of, a button for each node by id, and the edges. */
let drawn = { run: null, buttons: new Map(), edges: [] };
let chosen = null;
let latest = [];

function stepFacts(step) {
  const facts = [`${count(step.rows_in)} rows in`, `${count(step.rows_out)} out (${bytes(step.bytes_out)})`, `busy for ${duration(1000 * step.seconds)}`];
  if (!step.state) return facts;
  const { keys, hits, misses, skew } = step.state;
  return [
    ...facts,
    `${count(keys)} keys and ${count(step.waiting_rows)} waiting rows in ${bytes(step.state.bytes)}`,
    `${percent(misses / Math.max(hits + misses, 1))} of keys sought on disk`,
    `${percent(skew)} of rows in the busiest key group`,
  ];
}

/** Each comes after its inputs. */
function nodesOf({ tables, steps, sinks }) {
  const table = ({ name, connector, rows, bad, late }) => ({
    id: `table ${name}`, inputs: [], kind: "source", label: connector, title: name, rows, note: "", lines: [],
    facts: [`${count(rows)} rows`, `${count(bad)} bad`, `${count(late)} late`],
  });
  const step = (each) => ({
    id: `#${each.number}`,
    inputs: each.table === null ? each.inputs.map((input) => `#${input}`) : [`table ${each.table}`],
    kind: each.state ? "keyed" : "plain",
    label: `#${each.number}`,
    title: each.description[0],
    rows: each.rows_out,
    note: each.state ? bytes(each.state.bytes) : "",
    lines: each.description.slice(1),
    facts: stepFacts(each),
  });
  const sink = ({ name, connector, input, rows, columns, commits }) => ({
    id: `sink ${name}`, inputs: [`#${input}`], kind: "sink", label: connector, title: name, rows, note: "", lines: [columns.join(", ")],
    facts: [`${count(rows)} rows`, ...(commits ? [`${count(commits.count)} commits`, `the last in ${duration(1000 * commits.last_seconds)}`] : [])],
  });
  return [...tables.map(table), ...steps.map(step), ...sinks.map(sink)];
}

/** Gives each node a cell of a grid. An edge that skips columns takes a cell in each, so that it crosses no node. */
function layOut(nodes) {
  const [cells, taken, edges] = [new Map(), new Set(), []];
  const take = (column, from) => {
    let row = from;
    while (taken.has(`${column} ${row}`)) row += 1;
    taken.add(`${column} ${row}`);
    return { column, row };
  };
  for (const node of nodes) {
    const column = Math.max(0, ...node.inputs.map((input) => cells.get(input).column)) + 1;
    const routes = node.inputs.map((input) => {
      const route = [cells.get(input)];
      while (route.at(-1).column + 1 < column) route.push(take(route.at(-1).column + 1, route.at(-1).row));
      return route;
    });
    cells.set(node.id, take(column, routes.length === 0 ? 1 : Math.min(...routes.map((route) => route.at(-1).row))));
    edges.push(...routes.map((route, place) => ({ from: node.inputs[place], route: [...route, cells.get(node.id)] })));
  }
  return { cells, edges };
}

function build(nodes, run) {
  const { cells, edges } = layOut(nodes);
  const place = (cell, node) => {
    node.style.gridArea = `${cell.row} / ${cell.column}`;
    return (cell.node = node);
  };
  const button = ({ id, kind }) => {
    const node = place(cells.get(id), element(`button.node.${kind}`));
    node.addEventListener("click", () => {
      chosen = chosen === id ? null : id;
      showDetails();
    });
    return [id, node];
  };
  const waypoints = edges.flatMap(({ route }) => route.slice(1, -1)).map((cell) => place(cell, element("span")));
  drawn = { run, buttons: new Map(nodes.map(button)), edges: edges.map((edge) => ({ ...edge, path: shape("path", {}) })) };
  const paths = shape("svg", { "aria-hidden": true }, ...drawn.edges.map((edge) => edge.path));
  byId("graph").replaceChildren(paths, ...waypoints, ...drawn.buttons.values());
}

function traceEdges() {
  for (const { route, path } of drawn.edges) {
    const boxes = route.map(({ node }) => ({ left: node.offsetLeft, right: node.offsetLeft + node.offsetWidth, y: node.offsetTop + node.offsetHeight / 2 }));
    const hops = boxes.slice(1).map((to, place) => {
      const [from, middle] = [boxes[place], (boxes[place].right + to.left) / 2];
      return `${place === 0 ? "M" : "L"}${from.right},${from.y} C${middle},${from.y} ${middle},${to.y} ${to.left},${to.y}`;
    });
    path.setAttribute("d", hops.join(" "));
  }
}

function showDetails() {
  drawn.buttons.forEach((button, id) => (button.ariaPressed = String(id === chosen)));
  const node = latest.find(({ id }) => id === chosen);
  byId("details").hidden = !node;
  if (node) fill(byId("details"), element("b", node.title), node.lines.map((line) => element("code", line)), element("span.faint", node.facts.join(" · ")));
}

export function showGraph(status, earlier) {
  latest = nodesOf(status);
  const [run, before] = [`${status.started_ms} ${latest.length}`, nodesOf(earlier)];
  if (drawn.run !== run) build(latest, run);
  const seconds = (status.gathered_ms - earlier.gathered_ms) / 1000;
  const rates = new Map(latest.map(({ id, rows }, place) => [id, seconds > 0 ? (rows - before[place].rows) / seconds : 0]));
  for (const { id, label, title, note } of latest) {
    const foot = element("span.foot", element("b", short(rates.get(id)), element("small", "/s")), note);
    fill(drawn.buttons.get(id), element("span.label", label), element("span.title", title), foot);
  }
  drawn.edges.forEach(({ from, path }) => path.classList.toggle("flowing", rates.get(from) > 0));
  traceEdges();
  showDetails();
}

new ResizeObserver(traceEdges).observe(byId("graph"));

// Asks the proxy for its latest requests, and decides which one is shown.
//
// The page either follows new requests or stays on a picked one. The pick and the filter are in the
// address, so they survive a reload, and the proxy is told to keep the pick. Numbers begin anew when
// the proxy restarts, so a pick also names the time at which its proxy started.

import { render } from "./dom.js";
import * as list from "./list.js";
import * as views from "./reply.js";
import * as time from "./time.js";

const PAUSE = 400; // milliseconds between two looks
const ENGINE_PAUSE = 2000;
const TIMEOUT = 3000; // a frozen proxy accepts connections, and never answers
const STATUSES = {
  up: "Live",
  "not ready": "The engine is not ready. It may be loading its model.",
  down: "The engine is not answering. The proxy is up.",
  disconnected: "Disconnected: the proxy is not answering. Trying again…",
};

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
let picked = pickInAddress(); // { id, started }, or null to follow
let isHolding = false; // following is off, and nothing has been there to pick
let started = null;
let shown = null;
let drawn = null; // `shown`, or what has become of it since its proxy stopped answering
let listed = { all: [], passing: [] }; // all that the proxy holds, and those that pass the filter
let isConnected = false;
let engine = "up";
let looks = 0;

function pickInAddress() {
  const [, id, since] = location.hash.match(/^#(\d{1,15})@([\d.]+)$/) ?? [];
  return id ? { id: Number(id), started: Number(since) } : null;
}

const isSame = (a, b) => Boolean(a && b) && a.id === b.id && a.started === b.started;

// Null if the proxy no longer holds what was asked for.
async function ask(path, method = "GET") {
  const response = await fetch(path, { method, signal: AbortSignal.timeout(TIMEOUT) });
  if (response.status === 404 || response.status === 204) return null;
  if (!response.ok) throw new TypeError(response.statusText);
  return response.json();
}

// This can take seconds for a long reply, so it has no time limit. That of an ended reply is kept.
async function caseOf(reply) {
  if (reply.case) return reply.case;
  const full = await (await fetch(`replies/${reply.id}`)).json();
  if (!isSame(full, reply)) throw new Error("The proxy has restarted.");
  if (reply.finish) reply.case = full.case;
  return full.case;
}

function pick(reply) {
  picked = reply && { id: reply.id, started: reply.started };
  isHolding = false;
  byId("follow").checked = !picked;
  viewChanged();
}

function viewChanged() {
  const address = new URL(location.pathname, location);
  if (byId("query").value) address.searchParams.set("q", byId("query").value);
  if (byId("troubled").checked) address.searchParams.set("trouble", "1");
  address.hash = picked ? `${picked.id}@${picked.started}` : "";
  history.replaceState(null, "", address);
  refresh();
}

async function refresh() {
  const look = ++looks;
  try {
    const query = byId("query").value.trim();
    const listing = await ask("replies");
    const found = query ? (await ask(`replies?q=${encodeURIComponent(query)}`)).replies : listing.replies;
    const passing = found.filter((reply) => reply.trouble || !byId("troubled").checked);
    const followed = query || byId("troubled").checked ? passing[0] : list.toFollow(passing);
    const newest = followed && { id: followed.id, started: listing.started };
    if (isHolding && newest) return pick(newest);
    const wanted = picked ?? newest;
    const isOfThisProxy = wanted?.started === listing.started;
    if (picked && isOfThisProxy && !picked.isKept) {
      await ask(`replies/${wanted.id}/picked`, "PUT");
      wanted.isKept = true;
    }
    let reply = isSame(wanted, shown) ? shown : null;
    if (isOfThisProxy && !reply?.finish) reply = (await ask(`replies/${wanted.id}?brief`)) ?? reply;
    if (look !== looks) return; // the user has done something since
    started = listing.started;
    listed = { all: listing.replies, passing };
    isConnected = true;
    showList(isOfThisProxy && wanted.id);
    showCounts(listing, found);
    showReply(reply, !isOfThisProxy);
    if (picked && reply?.finish && reply.has_case) {
      reply.fetchingCase ??= caseOf(reply).catch(() => {}); // so that it can be copied after a restart
    }
    showNotice(listing, reply, isOfThisProxy);
  } catch (error) {
    if (!["TypeError", "TimeoutError", "AbortError"].includes(error.name)) reportError(error);
    if (look !== looks) return;
    if (isConnected) {
      listed = { all: listed.all.map(views.interrupted), passing: listed.passing.map(views.interrupted) };
      showList(shown?.started === started && shown.id);
      showReply(shown, true);
    }
    isConnected = false;
  }
  const status = isConnected ? engine : "disconnected";
  document.body.classList.toggle("troubled", status !== "up");
  render(byId("status"), [STATUSES[status]]);
}

async function askAfterEngine() {
  engine = await fetch("engine").then((response) => response.json()).then(({ state }) => state, () => engine);
}

// A row loses the focus when it, or its conversation, moves.
function showList(current) {
  const focused = byId("list").contains(document.activeElement) && document.activeElement.dataset.key;
  render(byId("list"), list.groups(listed.passing, current));
  if (focused) byId("list").querySelector(`button[data-key="${focused}"]`)?.focus({ preventScroll: true });
}

function showCounts(listing, found) {
  render(byId("trouble-count"), [`(${found.filter((reply) => reply.trouble).length})`]);
  const { length } = listed.passing;
  const counts = [length === listing.held ? `${listing.held} held` : `${length} of ${listing.held} shown`];
  if (listing.dropped) counts.push(`${listing.dropped} older dropped (${listing.dropped_troubled} with trouble)`);
  if (listing.unlisted) counts.push(`${listing.unlisted} more under way`);
  render(byId("counts"), [counts.join(" · ")]);
}

function showNotice(listing, reply, isOfThisProxy) {
  let notice = "";
  if (picked && !isOfThisProxy) {
    notice = `The proxy has restarted since request #${picked.id}${reply ? "" : ", so it is gone"}. Pick another, or switch on “Follow new requests”.`;
  } else if (picked && !reply) {
    notice = `Request #${picked.id} is no longer held.`;
  } else if (!reply) {
    notice = listing.held ? "No request matches the filter." : "No replies yet. Each chat, Messages or Responses request shows here when it arrives.";
  }
  render(byId("notice"), [notice]);
  byId("notice").hidden = !notice;
}

function showReply(latest, hasLostProxy) {
  const reply = latest && hasLostProxy ? views.interrupted(latest) : latest;
  const isOfConversation = (each) => each.conversation && each.conversation === reply?.conversation;
  render(byId("conversation"), time.ofConversation(reply?.started === started ? listed.all.filter(isOfConversation) : [], reply?.id));
  if (reply === drawn) return;
  const isAnother = !isSame(reply, shown);
  const wasAtEnd = main.scrollTop + main.clientHeight >= main.scrollHeight - 2;
  [shown, drawn] = [latest, reply];
  byId("reply").hidden = !reply;
  if (!reply) return;
  const parts = {
    title: views.title(reply), facts: views.facts(reply), notes: views.notes(reply), spent: time.ofRequest(reply),
    "raw-remark": [views.rawRemark(reply)].filter(Boolean), raw: views.raw(reply),
    parsed: views.delivered(reply), request: views.request(reply),
  };
  for (const [id, view] of Object.entries(parts)) {
    if (isAnother) byId(id).replaceChildren();
    render(byId(id), view);
  }
  byId("legend").hidden = !reply.regions.length;
  byId("copy").disabled = !reply.has_case;
  byId("no-case").hidden = byId("copy-shown").hidden = reply.has_case || !reply.finish;
  render(byId("no-case"), [`This makes no test case, because ${reply.no_case_because}.`]);
  // When following, the page keeps up with the text, and goes back to the notes at the end.
  if (isAnother || (!picked && reply.finish)) main.scrollTop = 0;
  else if (!picked && wasAtEnd) main.scrollTop = main.scrollHeight;
}

// Whoever scrolls a reply or selects its text is reading it.
function stayHere() {
  if (!picked && shown) pick(shown);
}
main.onpointerdown = main.onkeydown = ({ target }) => {
  if (!target.matches(".copy, summary")) stayHere();
};
main.addEventListener("wheel", () => main.scrollHeight > main.clientHeight && stayHere(), { passive: true });
document.addEventListener("selectionchange", () => {
  const selection = getSelection();
  if (!selection.isCollapsed && main.contains(selection.anchorNode)) stayHere();
});

byId("follow").checked = !picked;
byId("follow").onchange = ({ target }) => {
  if (target.checked) {
    getSelection().removeAllRanges();
    byId("list").scrollTop = 0;
    pick(null);
  } else if (shown) pick(shown);
  else isHolding = true;
};
const address = new URLSearchParams(location.search);
byId("query").value = address.get("q") ?? "";
byId("troubled").checked = address.has("trouble");
byId("query").oninput = byId("troubled").onchange = viewChanged;
onhashchange = () => pick(pickInAddress());

const pickRow = (row) => row && pick({ id: Number(row.dataset.key), started });
byId("list").onclick = byId("conversation").onclick = ({ target }) => pickRow(target.closest("button"));
byId("list").onkeydown = (event) => {
  const rows = [...byId("list").querySelectorAll("button")];
  const at = rows.indexOf(event.target);
  const neighbour = { ArrowUp: rows[at - 1], ArrowDown: rows[at + 1], Home: rows[0], End: rows.at(-1) }[event.key];
  if (!neighbour) return;
  event.preventDefault();
  neighbour.focus();
  pickRow(neighbour);
};

byId("notes").onclick = ({ target }) => {
  const place = byId(`place-${target.dataset.place}`);
  place?.focus({ preventScroll: true });
  place?.scrollIntoView({ block: "center" });
};

function copies(button, textOf) {
  const name = button.textContent;
  button.onclick = async () => {
    try {
      const text = await textOf();
      if (text) await navigator.clipboard.writeText(`${text}\n`);
      button.textContent = text ? "Copied" : "No case: a call's value is too large to decode";
    } catch {
      button.textContent = "Could not copy";
    }
    setTimeout(() => { button.textContent = name; }, 2000);
  };
}
copies(byId("copy"), () => caseOf(shown));
copies(byId("copy-shown"), () => views.asShown(drawn));

async function repeat(job, pause) {
  for (;;) {
    if (!document.hidden) await job();
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}
repeat(refresh, PAUSE);
repeat(askAfterEngine, ENGINE_PAUSE);

// Asks the proxy for its latest requests, and decides which one is shown.
//
// The page either follows the newest request or stays on a picked one. The pick is in the address,
// so it survives a reload, and the proxy is told to keep it. Numbers begin anew when the proxy
// restarts, so a pick also names the time at which its proxy started.

import { render } from "./dom.js";
import * as views from "./views.js";

const PAUSE = 400; // milliseconds between two looks
const TIMEOUT = 3000; // a frozen proxy accepts connections, and never answers
const COPY = "Copy as test case";

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
let picked = pickInAddress(); // { id, started }, or null to follow
let isHolding = false; // following is off, and nothing has been there to pick
let started = null;
let shown = null;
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
  history.replaceState(null, "", picked ? `#${picked.id}@${picked.started}` : location.pathname);
  byId("follow").checked = !picked;
  refresh();
}

async function refresh() {
  const look = ++looks;
  try {
    const listing = await ask(`replies?q=${encodeURIComponent(byId("query").value)}`);
    const replies = listing.replies.filter((reply) => reply.trouble || !byId("troubled").checked);
    const newest = replies[0] && { id: replies[0].id, started: listing.started };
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
    showList(listing, replies, isOfThisProxy && wanted.id);
    showReply(reply);
    if (picked && reply?.finish && reply.has_case) {
      reply.fetchingCase ??= caseOf(reply).catch(() => {}); // so that it can be copied after a restart
    }
    showNotice(listing, reply, isOfThisProxy);
    showConnection(true);
  } catch (error) {
    showConnection(false);
    if (!["TypeError", "TimeoutError", "AbortError"].includes(error.name)) reportError(error);
  }
}

function showConnection(isLive) {
  document.body.classList.toggle("disconnected", !isLive);
  render(byId("status"), [isLive ? "Live" : "Disconnected: the proxy is not answering. Trying again…"]);
}

function showList(listing, replies, current) {
  render(byId("list"), replies.map((reply) => views.row(reply, reply.id === current)));
  const troubled = listing.replies.filter((reply) => reply.trouble).length;
  render(byId("trouble-count"), [`(${troubled})`]);
  const counts = [replies.length === listing.held ? `${listing.held} held` : `${replies.length} of ${listing.held} shown`];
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

function showReply(reply) {
  if (reply === shown) return;
  const isAnother = !isSame(reply, shown);
  const wasAtEnd = main.scrollTop + main.clientHeight >= main.scrollHeight - 2;
  shown = reply;
  byId("reply").hidden = !reply;
  if (!reply) return;
  const parts = {
    title: views.title(reply), facts: views.facts(reply), notes: views.notes(reply),
    "raw-remark": [views.rawRemark(reply)].filter(Boolean), raw: views.raw(reply),
    parsed: views.delivered(reply), request: views.request(reply),
  };
  for (const [id, view] of Object.entries(parts)) {
    if (isAnother) byId(id).replaceChildren();
    render(byId(id), view);
  }
  byId("legend").hidden = !reply.regions.length;
  byId("copy").disabled = !reply.has_case;
  byId("copy").title = reply.has_case ? "" : "A test case needs raw text that chatsieve parsed.";
  // When following, the page keeps up with the text, and goes back to the notes at the end.
  if (isAnother || (!picked && reply.finish)) main.scrollTop = 0;
  else if (!picked && wasAtEnd) main.scrollTop = main.scrollHeight;
}

// Whoever scrolls a reply or selects its text is reading it.
function stayHere() {
  if (!picked && shown) pick(shown);
}
main.onpointerdown = main.onkeydown = ({ target }) => {
  if (!target.matches("#copy, summary")) stayHere();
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
byId("query").oninput = byId("troubled").onchange = refresh;
onhashchange = () => pick(pickInAddress());

const pickRow = (row) => row && pick({ id: Number(row.dataset.key), started });
byId("list").onclick = ({ target }) => pickRow(target.closest("button"));
byId("list").onkeydown = (event) => {
  const neighbour = { ArrowUp: event.target.previousElementSibling, ArrowDown: event.target.nextElementSibling }[event.key];
  if (neighbour?.localName !== "button") return;
  event.preventDefault();
  neighbour.focus();
  pickRow(neighbour);
};

byId("notes").onclick = ({ target }) => {
  const place = byId(`place-${target.dataset.place}`);
  place?.focus({ preventScroll: true });
  place?.scrollIntoView({ block: "center" });
};

byId("copy").onclick = async ({ target }) => {
  try {
    const line = await caseOf(shown);
    if (line) await navigator.clipboard.writeText(`${line}\n`);
    target.textContent = line ? "Copied" : "This reply makes no case";
  } catch {
    target.textContent = "Could not copy";
  }
  setTimeout(() => { target.textContent = COPY; }, 1500);
};

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, PAUSE));
}

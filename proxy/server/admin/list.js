// The list of requests, grouped by conversation, and the choice of the one to follow.

import { element, foreign } from "./dom.js";
import { TONES, stateOf } from "./reply.js";
import { counted, duration, oncePerRequest, stack, total } from "./time.js";

const PATIENCE = 300; // seconds for which a quiet conversation is expected to go on

// An agent asks for a title or a summary beside its work, in a short request with no history.
function isAside(reply, followed) {
  const isOther = !reply.conversation || reply.conversation !== followed.conversation;
  if (!isOther || reply.has_history || reply.size >= followed.size || followed.error) return false;
  const quiet = reply.at - (followed.at + followed.seconds);
  if (followed.has_history) return quiet < PATIENCE;
  return reply.size < followed.size / 2 && (quiet < 0 || followed.calls > 0 && reply.conversation && quiet < PATIENCE);
}

// This depends on the list alone, so a reload comes to the same request. The newest is first.
export const toFollow = (replies) => replies.reduceRight((followed, reply) => (followed && isAside(reply, followed) ? followed : reply), null);

// The Tab key stops at one row, and the arrow keys reach the rest.
export function groups(replies, current) {
  const longest = Math.max(...replies.map((reply) => reply.seconds));
  const stop = replies.find((reply) => reply.id === current) ?? replies[0];
  const byConversation = new Map();
  for (const reply of replies) {
    const key = `of-${reply.conversation ?? reply.id}`;
    byConversation.set(key, [...byConversation.get(key) ?? [], reply]);
  }
  return Array.from(byConversation, ([key, members]) => element("div", { class: "group", "data-key": key },
    heading(oncePerRequest(members)),
    members.map((reply) => row(reply, longest, { "aria-current": reply.id === current, tabindex: reply === stop ? 0 : -1 }))));
}

function heading(requests) {
  if (requests.length < 2) return [];
  const { conversation } = requests[0];
  return element("h2", { "data-key": "heading" },
    element("a", { href: `?q=${conversation}`, title: "Show only this conversation", tabindex: -1 }, `Conversation ${conversation.slice(0, 6)}`),
    element("span", {}, `${counted(requests.length, "request")} · ${duration(total(requests))}`));
}

function row(reply, longest, attributes) {
  const details = [new Date(reply.at * 1000).toLocaleTimeString(), reply.api];
  if (reply.untouched_because) details.push("untouched");
  if (reply.choice !== null) details.push(`choice ${reply.choice}`);
  details.push(reply.model);
  const called = reply.called.join(", ") + (reply.calls > reply.called.length ? ` (${reply.calls} calls)` : "");
  const preview = (reply.error?.message ?? reply.preview).slice(0, 200).replace(/[\r\n]/g, " ");
  const isProse = reply.previewed !== "call" && reply.trouble !== "bad call";
  return element("button", { "data-key": String(reply.id), class: TONES[reply.trouble] ?? "plain", ...attributes },
    element("span", { class: "heading" },
      element("span", { class: "number" }, `#${reply.id}`),
      element("b", {}, foreign(called)),
      element("span", { class: "state" }, foreign(stateOf(reply)))),
    element("span", { class: "preview", dir: isProse ? "auto" : "ltr" }, foreign(preview, isProse)),
    element("span", { class: "heading" },
      element("small", {}, foreign(details.filter(Boolean).join(" · "))),
      element("span", { class: "track" }, stack(reply, longest, "width")),
      element("small", { class: "duration" }, duration(reply.seconds))));
}

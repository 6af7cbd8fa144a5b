// Where the time went: a bar for one request, and a chart for a conversation.

import { element } from "./dom.js";

const PHASES = ["waiting", "prompt", "reasoning", "answer"];
const NEGLIGIBLE = 0.02; // of a request's time

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds < 99.5) return `${seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0)} s`;
  return `${Math.floor(Math.round(seconds) / 60)} min ${Math.round(seconds) % 60} s`;
}

// The choices of one reply share its time, so only one of them counts.
export const oncePerRequest = (replies) => replies.filter((reply) => reply.choice === null || reply.choice === "0");
export const total = (replies, timeOf = (reply) => reply.seconds) => replies.reduce((sum, reply) => sum + timeOf(reply), 0);
export const percentDone = ({ processed, total: all }) => Math.min(Math.floor(100 * processed / all), 100);

// `size` is the CSS property that the request's share of `longest` sets.
export function stack(reply, longest, size) {
  const phases = PHASES.map((phase) => element("i", { class: phase, style: `flex-grow: ${Math.round(1000 * reply.spent[phase] / (reply.seconds || 1))}` }));
  return element("span", { class: "stack", style: `${size}: ${(100 * reply.seconds / (longest || 1)).toFixed(1)}%` }, phases);
}

function legend(replies) {
  const all = total(replies);
  return element("p", { class: "phases" }, PHASES.flatMap((phase) => {
    const seconds = total(replies, (reply) => reply.spent[phase]);
    const isShown = phase === "waiting" ? seconds > all * NEGLIGIBLE : seconds > 0;
    return isShown ? element("span", {}, element("i", { class: phase }), `${phase} `, element("strong", {}, duration(seconds))) : [];
  }));
}

export function ofRequest(reply) {
  const heading = element("h3", {}, `This request: ${duration(reply.seconds)}`);
  if (!reply.progress) return [heading, element("div", { class: "track" }, stack(reply, reply.seconds, "width")), legend([reply])];
  const { processed, total: all } = reply.progress;
  return [heading,
    element("progress", { value: processed, max: all, "aria-label": "Progress through the prompt" }),
    element("p", { class: "phases" }, `Processing the prompt: ${number(processed)} of ${counted(all, "token")} (${percentDone(reply.progress)}%)`)];
}

// `replies` are the conversation's, newest first.
export function ofConversation(replies, current) {
  const requests = oncePerRequest(replies).reverse();
  if (requests.length < 2) return [];
  const longest = Math.max(...requests.map((reply) => reply.seconds));
  const columns = requests.map((reply) => {
    const name = [`#${reply.id}: ${duration(reply.seconds)}`, ...reply.labels].join(", ");
    // The list offers the same requests to the keyboard.
    const attributes = { "data-key": String(reply.id), title: name, "aria-label": name, "aria-current": reply.id === current, tabindex: -1 };
    return element("button", attributes, stack(reply, longest, "height"));
  });
  return [
    element("h3", {}, `Its conversation: ${duration(total(requests))} in ${counted(requests.length, "request")}`),
    element("div", { class: "chart" }, element("small", {}, duration(longest)), columns),
    legend(requests),
  ];
}

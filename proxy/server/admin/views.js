// What the page says about one request. These functions only make views; page.js shows them.

import { element, foreign } from "./dom.js";

// For each flag of a reply: its tone, its word in the list, and what it means.
const FLAGS = {
  rejected: ["bad", "rejected call", "Rejected call"],
  misfit: ["bad", "misfit", "Misfit, sent as written"],
  unoffered: ["bad", "unoffered tool", "Unoffered tool, sent as written"],
  markup: ["bad", "markup, no tools", "Call markup left as text"],
  repair: ["warning", "repaired", "Repaired"],
  draft: ["warning", "kept as text", "Call kept as text"],
  cancelled: ["warning", "cancelled", "The client left before the reply was over."],
  length: ["warning", "out of tokens", "The reply was cut off at its token limit."],
  empty: ["warning", "empty", "The reply has no content and no call."],
  unfinished: ["warning", "unfinished", "The reply ended without saying why."],
};
const WHOLE_REPLY_FLAGS = ["cancelled", "length", "empty", "unfinished"];
const TONES = { failed: "bad", "bad call": "bad", warning: "warning" };
const ROUTES = { chat: "the engine's chat route", raw: "raw: /apply-template, then /completion", gradio: "the Gradio app's API" };
const CONSTRAINTS = {
  "free call": "a grammar: text is free, and any call must fit an offered tool",
  "forced call": "a grammar: the model must call a tool",
  answer: "a grammar: the answer must fit its schema",
};
const PART_CLASSES = { reasoning: "think", content: "content", call: "call", body: "markup" };

const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
const seconds = (value) => `${value.toFixed(2)} s`;
const remark = (text) => element("p", { class: "remark" }, text);
const isUnderWay = (reply) => reply.finish === null;
const errorName = ({ status }) => (status < 400 ? "broke off" : `error ${status}`);

// Name and value pairs. Those with no value are left out.
const pairs = (values) => Object.entries(values).filter(([, value]) => value).map(([name, value]) =>
  element("div", { "data-key": name }, element("dt", {}, name), element("dd", {}, foreign(value))));

function stateOf(reply) {
  if (reply.error) return errorName(reply.error);
  if (isUnderWay(reply)) return `${reply.state}… ${Math.floor(reply.seconds)} s`;
  const flags = Object.keys(FLAGS).filter((flag) => reply.flags.includes(flag));
  return flags.map((flag) => FLAGS[flag][1]).join(", ") || reply.finish;
}

export function row(reply, isCurrent) {
  const details = [new Date(reply.at * 1000).toLocaleTimeString(), reply.api];
  if (reply.untouched_because) details.push("untouched");
  if (reply.choice !== null) details.push(`choice ${reply.choice}`);
  details.push(reply.model);
  const called = reply.called.join(", ") + (reply.calls > reply.called.length ? ` (${reply.calls} calls)` : "");
  return element("button", { "data-key": String(reply.id), class: TONES[reply.trouble] ?? "plain", "aria-current": isCurrent },
    element("span", { class: "heading" },
      element("span", { class: "number" }, `#${reply.id}`),
      element("b", {}, foreign(called)),
      element("span", { class: "state" }, foreign(stateOf(reply)))),
    element("span", { class: "preview" }, foreign((reply.error?.message ?? reply.preview).slice(0, 200).replace(/[\r\n]/g, " "))),
    element("small", {}, foreign(details.filter(Boolean).join(" · "))));
}

export function title(reply) {
  const choice = reply.choice === null ? "" : `, choice ${reply.choice}`;
  return [element("span", { class: "number" }, `#${reply.id} `), ...foreign((reply.model || "Unknown model") + choice)];
}

export function facts(reply) {
  const { prompt_tokens: prompt, cached_tokens: cached, completion_tokens: written, per_second: speed } = reply.tokens;
  const share = cached === undefined ? "" : `, ${number(cached)} from the cache (${Math.floor(100 * cached / prompt)}%)`;
  return pairs({
    Finish: reply.finish ?? `${reply.state}…`,
    "First token": reply.is_stream && reply.first_token !== null && seconds(reply.first_token),
    Time: seconds(reply.seconds),
    Speed: speed && `${reply.tokens.is_estimate ? "about " : ""}${number(speed)} tokens/s`,
    Written: written && `${number(written)} token${written === 1 ? "" : "s"}`,
    Prompt: prompt && `${number(prompt)} tokens${share}`,
    Dialect: reply.dialect !== "none" && `${reply.dialect}: ${reply.why}`,
    Row: reply.is_derived && "derived from the template; “chatsieve doctor” prints it",
  });
}

export function request(reply) {
  const sent = reply.request;
  const isParsed = reply.dialect !== "none";
  return pairs({
    API: reply.api + (reply.is_stream ? ", streamed" : ""),
    "Asked for": reply.asked_for !== reply.model && reply.asked_for,
    "No dialect": !isParsed && !reply.untouched_because && reply.why,
    "Starts in": isParsed && reply.regions.length && (reply.starts_in === "think" ? "reasoning" : "content"),
    "Tools offered": sent && (sent.tools.join(", ") || "none"),
    "Not allowed": sent?.excluded_tools.join(", "),
    Route: sent ? ROUTES[sent.route] ?? sent.route : reply.untouched_because && "forwarded as it came",
    Constraint: sent && (CONSTRAINTS[sent.constraint] ?? sent.constraint ?? "none of ours"),
    Changes: sent ? sent.changes.join("; ") || "none" : reply.untouched_because && "none",
  });
}

// The raw text's length, in the proxy's characters. JavaScript counts an emoji as two.
const lengthOf = (reply) => reply.regions.reduce((sum, [, text]) => sum + Array.from(text).length, 0);
const mark = (note, position, more) => element("mark", { class: FLAGS[note.kind][0], "data-number": position + 1, ...more });

export function notes(reply) {
  const line = (tone, ...views) => element("p", { class: tone }, ...views);
  const lines = [];
  if (reply.error) {
    const lead = reply.error.status < 400 ? "The reply broke off after it had begun: " : `The client got error ${reply.error.status}: `;
    lines.push(line("bad", lead, foreign(reply.error.message)));
  }
  const length = reply.parsed.notes.length && lengthOf(reply);
  reply.parsed.notes.forEach((note, position) => {
    const isPlaced = note.at >= 0 && note.at <= length;
    lines.push(line(FLAGS[note.kind][0], isPlaced ? mark(note, position) : [], `${FLAGS[note.kind][2]}: ${note.reason}.`,
      isPlaced ? element("button", { "data-place": position + 1 }, "Show the place") : []));
  });
  const unlisted = reply.notes - reply.parsed.notes.length;
  if (unlisted) lines.push(line("warning", `${number(unlisted)} more notes are not kept.`));
  for (const flag of WHOLE_REPLY_FLAGS) if (reply.flags.includes(flag)) lines.push(line("warning", FLAGS[flag][2]));
  if (reply.cache_miss) {
    const { tokens, reason, before, after } = reply.cache_miss;
    const change = before || after ? [" Before: ", foreign(before), " After: ", foreign(after)] : [];
    lines.push(line("warning", `${number(tokens)} tokens were processed again: ${reason}.`, ...change));
  }
  if (reply.untouched_because) lines.push(line("plain", `Passed untouched, because ${reply.untouched_because}.`));
  if (!reply.reads_calls) lines.push(line("warning", "No call format was found for this model, so its calls are not read."));
  if (reply.is_cut) lines.push(line("plain", "The inspector could not hold all of this request, so some is not shown. The client's reply was not affected."));
  return lines;
}

export function rawRemark(reply) {
  if (reply.untouched_because) return "The proxy did not parse this reply. The other side shows what the engine sent.";
  if (reply.engine_parsed) return "The engine's own parser read this reply first. Here is only the text that it left as content.";
  if (reply.regions.length) return "";
  return isUnderWay(reply) ? "Nothing yet." : "No text reached the proxy.";
}

export function raw(reply) {
  const places = reply.parsed.notes.map((note, position) => [note, position])
    .filter(([note]) => note.at >= 0).sort(([a], [b]) => a.at - b.at);
  let start = 0;
  return reply.regions.map(([kind, text], index) => {
    const characters = places.length ? Array.from(text) : [text];
    const end = start + characters.length + (index === reply.regions.length - 1);
    const views = [];
    let from = 0;
    while (places.length && places[0][0].at < end) {
      const [note, position] = places.shift();
      views.push(foreign(characters.slice(from, note.at - start).join("")));
      views.push(mark(note, position, { id: `place-${position + 1}`, tabindex: -1, title: note.reason }));
      from = note.at - start;
    }
    start = end;
    return element("span", { class: kind }, ...views, foreign(characters.slice(from).join("")));
  });
}

export function delivered(reply) {
  const hasSeveral = new Set(reply.delivered.map((part) => part.choice)).size > 1;
  const views = reply.delivered.flatMap((part) => {
    const name = (part.kind === "call" ? `call to ${part.name}` : part.kind) + (hasSeveral ? `, choice ${part.choice}` : "");
    return [element("h4", {}, foreign(name)), element("pre", { class: PART_CLASSES[part.kind] }, foreign(part.text))];
  });
  if (reply.error) views.push(element("h4", {}, errorName(reply.error)), element("pre", { class: "bad" }, foreign(reply.error.message)));
  if (views.length) return views;
  return [remark(isUnderWay(reply) ? "Nothing yet." : reply.is_cut ? "The inspector could not read it." : "Nothing.")];
}

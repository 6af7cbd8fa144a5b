// What the page says about one request. These functions only make views; page.js shows them.

import { element, foreign } from "./dom.js";
import { counted, duration, number, percentDone } from "./time.js";

export const TONES = { failed: "bad", "bad call": "bad", warning: "warning" };
const ROUTES = { chat: "the engine's chat route", raw: "raw: /apply-template, then /completion", gradio: "the Gradio app's API" };
const CONSTRAINTS = {
  "free call": "a grammar: text is free, and any call must fit an offered tool",
  "forced call": "a grammar: the model must call a tool",
  "no call": "a grammar: the model may not call a tool",
  answer: "a grammar: the answer must fit its schema",
};
const PART_CLASSES = { reasoning: "think", content: "content", call: "call", body: "markup" };

const remark = (text) => element("p", { class: "remark" }, text);
const quoted = (text) => `“${text.replaceAll("\n", "\\n")}”`;
const isUnderWay = (reply) => reply.finish === null;
const errorName = ({ status }) => (status < 400 ? "broke off" : `error ${status}`);

// Name and value pairs. Those with no value are left out.
const pairs = (values) => Object.entries(values).filter(([, value]) => value).map(([name, value]) =>
  element("div", { "data-key": name }, element("dt", {}, name), element("dd", {}, foreign(value))));

export function stateOf(reply) {
  if (!isUnderWay(reply)) return reply.labels.join(", ") || reply.finish;
  return reply.progress ? `prompt ${percentDone(reply.progress)}%…` : `${reply.state}…`;
}

// What becomes of a request that was under way when the proxy stopped answering.
export function interrupted(reply) {
  if (!isUnderWay(reply)) return reply;
  const text = "The proxy stopped answering while this request was under way. This is as much as the page had seen.";
  return {
    ...reply, finish: "unknown", labels: ["interrupted"], trouble: "failed", progress: null,
    findings: [{ trouble: "failed", text, at: -1 }, ...reply.findings ?? []],
    has_case: false, no_case_because: "the proxy that held it is not answering",
  };
}

export function title(reply) {
  const choice = reply.choice === null ? "" : `, choice ${reply.choice}`;
  return [element("span", { class: "number" }, `#${reply.id} `), ...foreign((reply.model || "Unknown model") + choice)];
}

export function facts(reply) {
  const { prompt_tokens: prompt, cached_tokens: cached, completion_tokens: written, per_second: speed } = reply.tokens;
  const share = cached === undefined ? "" : `, ${number(cached)} from the cache (${Math.floor(100 * cached / prompt)}%)`;
  return pairs({
    Finish: (reply.finish ?? `${reply.state}…`) + (reply.stop_word ? `, at ${quoted(reply.stop_word)}` : ""),
    "First token": reply.is_stream && reply.first_token !== null && duration(reply.first_token),
    Speed: speed && `${reply.tokens.is_estimate ? "about " : ""}${number(speed)} tokens/s`,
    Written: written && counted(written, "token"),
    Prompt: prompt && `${number(prompt)} tokens${share}`,
    Dialect: reply.dialect !== "none" && `${reply.dialect}: ${reply.why}${reply.is_derived ? "; “chatsieve doctor” prints what was derived from the template" : ""}`,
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
    "Stop sequences": sent?.stops.map(quoted).join(", "),
    "Token limit": sent?.token_limit && number(sent.token_limit),
    Context: sent?.context_size && counted(sent.context_size, "token"),
    Route: sent ? ROUTES[sent.route] ?? sent.route : reply.untouched_because && "forwarded as it came",
    Constraint: sent && (CONSTRAINTS[sent.constraint] ?? sent.constraint ?? "none of ours"),
    Changes: sent ? sent.changes.join("; ") || "none" : reply.untouched_because && "none",
  });
}

// The raw text's length, in the proxy's characters. JavaScript counts an emoji as two.
const lengthOf = (reply) => reply.regions.reduce((sum, [, text]) => sum + Array.from(text).length, 0);
const toneOf = (finding) => (finding.is_effect ? "plain" : TONES[finding.trouble]);
const mark = (finding, position, more) => element("mark", { class: toneOf(finding), "data-number": position + 1, ...more });

// The findings that have a place in the raw text.
function placed(reply) {
  const length = reply.findings.length && lengthOf(reply);
  return reply.findings.filter(({ at }) => length && at >= 0 && at <= length);
}

// The words that differ between two excerpts, which begin at the same place and may end anywhere.
function change({ before, after }) {
  if (!before && !after) return [];
  const [old, young] = [before, after].map((text) => text.match(/[\p{L}\p{N}]+|./gsu) ?? []);
  let same = 0;
  while (same < old.length && old[same] === young[same]) same += 1;
  const rest = (words, from) => words.slice(from).join("");
  const goOnAlike = (a, b) => Math.min(a.length, b.length) > 12 ? a.startsWith(b) || b.startsWith(a) : a === b;
  const youngEndAfter = (end) => [...young, ""].findIndex((_, at) => at >= same && goOnAlike(rest(old, end), rest(young, at)));
  const oldEnd = [...old, ""].findIndex((_, at) => at >= same && youngEndAfter(at) >= 0);
  const side = (name, tag, words, end) => [element("strong", {}, name), element("code", {},
    foreign(words.slice(0, same).join("")), element(tag, {}, foreign(words.slice(same, end).join(""))), foreign(rest(words, end)))];
  return element("span", { class: "change" }, side("Before", "del", old, oldEnd), side("After", "ins", young, youngEndAfter(oldEnd)));
}

export function notes(reply) {
  const line = (tone, ...views) => element("p", { class: tone }, ...views);
  const lines = [];
  if (reply.error) {
    const lead = reply.error.status < 400 ? "The reply broke off after it had begun: " : `The client got error ${reply.error.status}: `;
    lines.push(line("bad", lead, foreign(reply.error.message)));
  }
  const marked = placed(reply);
  for (const finding of reply.findings) {
    const position = marked.indexOf(finding);
    lines.push(line(toneOf(finding), position < 0 ? [] : mark(finding, position), foreign(finding.text),
      position < 0 ? [] : element("button", { "data-place": position + 1 }, "Show the place"),
      finding.flag === "cache" ? change(reply.cache_miss) : []));
  }
  const unlisted = reply.notes - reply.parsed.notes.length;
  if (unlisted) lines.push(line("warning", `${number(unlisted)} more notes are not kept.`));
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

// Call markup that was left in the content has values, which must keep their order.
const isProse = (reply, kind) => ["think", "content"].includes(kind) && reply.trouble !== "bad call";
const classOf = (reply, kind) => (isProse(reply, kind) ? `${kind} prose` : kind);

export function raw(reply) {
  const places = placed(reply).map((finding, position) => [finding, position]).sort(([a], [b]) => a.at - b.at);
  let start = 0;
  return reply.regions.map(([kind, text], index) => {
    const characters = places.length ? Array.from(text) : [text];
    const end = start + characters.length + (index === reply.regions.length - 1);
    const views = [];
    let from = 0;
    while (places.length && places[0][0].at < end) {
      const [finding, position] = places.shift();
      views.push(foreign(characters.slice(from, finding.at - start).join(""), isProse(reply, kind)));
      views.push(mark(finding, position, { id: `place-${position + 1}`, tabindex: -1, title: finding.text }));
      from = finding.at - start;
    }
    start = end;
    return element("span", { class: classOf(reply, kind) }, ...views, foreign(characters.slice(from).join(""), isProse(reply, kind)));
  });
}

export function delivered(reply) {
  const hasSeveral = new Set(reply.delivered.map((part) => part.choice)).size > 1;
  const views = reply.delivered.flatMap((part) => {
    const name = (part.kind === "call" ? `call to ${part.name}` : part.kind) + (hasSeveral ? `, choice ${part.choice}` : "");
    const kind = PART_CLASSES[part.kind];
    return [element("h4", {}, foreign(name)), element("pre", { class: classOf(reply, kind) }, foreign(part.text, isProse(reply, kind)))];
  });
  if (reply.error) views.push(element("h4", {}, errorName(reply.error)), element("pre", { class: "bad" }, foreign(reply.error.message)));
  if (views.length) return views;
  return [remark(isUnderWay(reply) ? "Nothing yet." : reply.is_cut ? "The inspector could not read it." : "Nothing.")];
}

// For a reply that makes no test case.
export function asShown(reply) {
  const { model, dialect, finish, error, delivered: got } = reply;
  const wrote = reply.regions.map(([, text]) => text).join("");
  return JSON.stringify({ model, dialect, finish, error, notes: reply.findings.map(({ text }) => text), wrote, got });
}

/**
 * litellm-guards for pi: steers the model after a cut turn, and keeps pi's cached window live.
 *
 * The steering rule is that of client/steering.py, and both are tested against one table of cases.
 */
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";

const MOST_STEERS = 3;
const NOTES_CHARACTERS = 4000;
const NOTES_HEADING = "Notes from the reasoning that was cut off:\n";
const GAP = "\n[...]\n";
const NEAR_EMPTY_TOKENS = 8;
const READ_MILLISECONDS = 3000; // a little over the proxy's own deadline for a probe
const MOST_FAILED_READS = 3;
const LIMITS = ["thinking_budget", "answer_room", "deadline", "output_cap", "context_window", "client_limit"];
const CUTS = [...LIMITS, "loop", "stall"];
const RESCUES = ["empty", "leaked_call", "broken_call", "invalid_call", "no_call", "cache_full"];

export interface Report {
  cause: string;
  action?: string;
  limit?: number | null;
  steer: string | null;
}

export type Decision = "done" | "steer" | "compact" | "give_up";

/** Counts the steers in a row, and decides what to do after each turn. */
export class Steering {
  private steers = 0;

  get asksForAnswer(): boolean {
    return this.steers >= MOST_STEERS;
  }

  userSpoke(): void {
    this.steers = 0;
  }

  turnEnded(finishReason: string, report: Report | undefined): Decision {
    if (finishReason !== "length") {
      this.steers = 0;
      return "done";
    }
    if (!report || !needsADecision(report)) return "done";
    if (report.cause === "context_window") return "compact";
    if (this.steers >= MOST_STEERS || !report.steer) return "give_up";
    this.steers += 1;
    return "steer";
  }
}

/** Not where the turn was `passed` as it came, nor for a cause or an action of a later release. */
function needsADecision({ cause, action = "stopped", steer }: Report): boolean {
  const isKnown = CUTS.includes(cause) || (RESCUES.includes(cause) && Boolean(steer));
  return isKnown && (action === "stopped" || action === "answered");
}

/** What to carry forward, since pi leaves a cut thought out: how it began, and above all where it got to. */
export function notes(thought: string): string {
  const characters = [...thought.trim()];
  const head = NOTES_CHARACTERS / 4;
  if (characters.length > NOTES_CHARACTERS) {
    characters.splice(head, characters.length - NOTES_CHARACTERS + GAP.length, GAP);
  }
  return characters.length ? NOTES_HEADING + characters.join("") : "";
}

function say(ctx: ExtensionContext, line: string, level: "info" | "warning" = "info"): void {
  if (ctx.hasUI) ctx.ui.notify(line, level);
  else console.error(line);
}

/** One selection of a model. Its live window is read twice: before a request, and after one. */
interface Selection {
  id: string;
  due: Set<"before" | "after">;
  failuresLeft: number;
  /** Whether the request that is under way has had its "before", for which two events ask. */
  triedBefore: boolean;
  /** Whether the model has several deployments. */
  isGroup: boolean;
  isUnguarded: boolean;
}

/** The provider has no list of windows for this key, and asking again won't change that. */
class NoListing extends Error {}

/** Replaces the context window that pi believes in with the live one. pi's events call it. */
class Healer {
  private readonly pi: ExtensionAPI;
  private current?: Selection;

  constructor(pi: ExtensionAPI) {
    this.pi = pi;
  }

  selection(ctx: ExtensionContext): Selection {
    const id = selectionId(ctx);
    if (this.current?.id !== id) {
      this.current = {
        id,
        due: new Set(["before", "after"] as const),
        failuresLeft: MOST_FAILED_READS,
        triedBefore: false,
        isGroup: false,
        isUnguarded: false,
      };
    }
    return this.current;
  }

  async beforeRequest(ctx: ExtensionContext): Promise<void> {
    const selection = this.selection(ctx);
    if (selection.triedBefore) return;
    selection.triedBefore = true;
    await this.readIfDue(ctx, "before");
  }

  async afterRequest(ctx: ExtensionContext, wasNearEmpty: boolean): Promise<void> {
    const selection = this.selection(ctx);
    selection.triedBefore = false;
    // A near-empty `length` stop hints at a stale window, so it may use a "before" that failed earlier.
    if (wasNearEmpty && !selection.due.has("after")) await this.readIfDue(ctx, "before");
    else await this.readIfDue(ctx, "after");
  }

  /** A response's header costs no extra request. In a group it is one deployment's, so there it may only lower. */
  async sawWindow(ctx: ExtensionContext, window: number): Promise<void> {
    const selection = this.selection(ctx);
    selection.isUnguarded = false;
    if (!selection.isGroup || window < (ctx.model?.contextWindow ?? 0)) await this.heal(ctx, window);
  }

  /** Throws, with the reason, where there is no live window to be had. */
  async readWindow(ctx: ExtensionContext): Promise<void> {
    const selection = this.selection(ctx);
    const windows = await liveWindows(ctx);
    if (this.selection(ctx) !== selection) throw new Error("another model was selected meanwhile");
    selection.isUnguarded = false;
    if (!windows.length) throw new Error("the proxy has no live window for it");
    selection.isGroup = windows.length > 1;
    await this.heal(ctx, Math.min(...windows));
  }

  private async readIfDue(ctx: ExtensionContext, which: "before" | "after"): Promise<void> {
    const selection = this.selection(ctx);
    if (selection.failuresLeft <= 0 || !selection.due.has(which)) return;
    try {
      await this.readWindow(ctx);
      selection.due.delete(which);
    } catch (error) {
      // The reading stays due and the last window stands. A response's header can still heal it.
      selection.failuresLeft -= 1;
      if (error instanceof NoListing) {
        selection.isUnguarded = true;
        selection.failuresLeft = 0;
      }
    }
  }

  private async heal(ctx: ExtensionContext, window: number): Promise<void> {
    const { model } = ctx;
    if (!model || model.contextWindow === window) return;
    const selection = this.selection(ctx);
    const level = this.pi.getThinkingLevel(); // setModel resets it
    if (!(await this.pi.setModel({ ...model, contextWindow: window }))) return;
    this.pi.setThinkingLevel(level);
    selection.id = selectionId(ctx); // our own change is no new selection
    this.current = selection;
    say(ctx, `llama window: ${model.contextWindow} -> ${window} (${model.id})`);
  }
}

/** pi fires no event when the same model is selected again, but it does write each selection to the history. */
function selectionId(ctx: ExtensionContext): string {
  const change = ctx.sessionManager.getEntries().findLast((entry) => entry.type === "model_change");
  return `${ctx.model?.provider}/${ctx.model?.id}/${change?.id}`;
}

/** The window of each deployment of the selected model. */
async function liveWindows(ctx: ExtensionContext): Promise<number[]> {
  const { model } = ctx;
  if (!model) throw new Error("no model is selected");
  const auth = await ctx.modelRegistry.getApiKeyAndHeaders(model);
  if (!auth.ok) throw new Error(auth.error);
  const headers = new Headers(auth.apiKey ? { authorization: `Bearer ${auth.apiKey}` } : {});
  for (const [name, value] of Object.entries(auth.headers ?? {})) if (value) headers.set(name, value);
  const root = (auth.baseUrl ?? model.baseUrl).replace(/(\/v1)?\/*$/, "");
  const signal = AbortSignal.timeout(READ_MILLISECONDS);
  const response = await fetch(`${root}/guards/windows`, { headers, signal, redirect: "error" });
  const body = await response.text();
  const { status } = response;
  if (status >= 500 || status === 408 || status === 429) throw new Error(`the proxy answered HTTP ${status}`);
  if (status === 401 || status === 403) throw new NoListing(`its provider refused the key (HTTP ${status})`);
  const rows = response.ok ? rowsOf(body) : undefined;
  if (!Array.isArray(rows)) throw new NoListing("its provider is no guarded proxy");
  return rows.flatMap((row) => (row.model === model.id && row.window && !row.error ? [row.window] : []));
}

function rowsOf(body: string): { model: string; window: number | null; error: string | null }[] | undefined {
  try {
    return JSON.parse(body).windows;
  } catch {
    return undefined;
  }
}

function heal(pi: ExtensionAPI, healer: Healer): void {
  // `input` comes before pi checks whether to compact. A run that another extension starts has only the second.
  pi.on("input", (_, ctx) => healer.beforeRequest(ctx));
  pi.on("before_agent_start", (_, ctx) => healer.beforeRequest(ctx));

  pi.on("after_provider_response", async ({ headers }, ctx) => {
    const window = Number(headers["x-guards-context-window"]);
    if (window > 0) await healer.sawWindow(ctx, window);
  });

  pi.on("message_end", async ({ message }, ctx) => {
    if (message.role !== "assistant" || message.stopReason === "aborted") return;
    await healer.afterRequest(ctx, message.stopReason === "length" && message.usage.output <= NEAR_EMPTY_TOKENS);
  });

  pi.registerCommand("llama-window", {
    description: "Read the model's live context window",
    handler: async (_, ctx) => {
      const before = ctx.model?.contextWindow;
      try {
        await healer.readWindow(ctx);
        if (ctx.model?.contextWindow === before) say(ctx, `llama window: ${before} (${ctx.model?.id}), unchanged`);
      } catch (error) {
        say(ctx, `llama window: could not read the window of ${ctx.model?.id}: ${(error as Error).message}`, "warning");
      }
    },
  });
}

function steer(pi: ExtensionAPI, healer: Healer): void {
  const steering = new Steering();
  let report: Report | undefined;
  let isSummarising = false;

  pi.on("input", ({ source }) => {
    if (source !== "extension") steering.userSpoke();
  });

  // Nothing steers a summary, and a cut one fails the whole compaction.
  pi.on("session_before_compact", () => void (isSummarising = true));
  pi.on("session_before_tree", () => void (isSummarising = true));
  pi.on("session_compact", () => void (isSummarising = false));
  pi.on("session_compact_failed", () => void (isSummarising = false));
  pi.on("turn_start", () => void (isSummarising = false));

  pi.on("before_provider_headers", ({ headers }, ctx) => {
    report = undefined;
    if (!healer.selection(ctx).isUnguarded) headers["x-guards-steers"] = "true";
    if (steering.asksForAnswer || (isSummarising && !healer.selection(ctx).isUnguarded)) {
      headers["x-guards-on-thinking-cut"] = "answer";
    }
  });

  pi.on("provider_stream_event", ({ data }) => {
    type Chunk = { choices?: { delta?: { provider_specific_fields?: { guards?: Report } } }[] } | undefined;
    report = (data as Chunk)?.choices?.[0]?.delta?.provider_specific_fields?.guards ?? report;
  });

  pi.on("message_end", ({ message }, ctx) => {
    if (message.role !== "assistant" || message.stopReason === "error" || message.stopReason === "aborted") return;
    const decision = steering.turnEnded(message.stopReason, report);
    if (decision === "steer") {
      const hasText = message.content.some((part) => part.type === "text" && part.text.trim());
      const thought = message.content.map((part) => (part.type === "thinking" ? part.thinking : "")).join("");
      const content = [hasText ? "" : notes(thought), report?.steer].filter(Boolean).join("\n\n");
      // A queued steer also keeps pi from taking the cut for an overflow.
      pi.sendMessage({ customType: "guards-steer", content, display: false }, { deliverAs: "steer", triggerTurn: true });
      say(ctx, `guards: the turn was cut (${report?.cause}); steering the model`);
    } else if (decision === "give_up") {
      // As an error, pi shows it in every mode, runs no call of it, and doesn't compact.
      const errorMessage = `guards: gave up, as the turn was still cut (${report?.cause}) after ${MOST_STEERS} steers.`;
      return { message: { ...message, stopReason: "error" as const, errorMessage } };
    }
  });
}

export default function guards(pi: ExtensionAPI): void {
  const healer = new Healer(pi);
  heal(pi, healer);
  steer(pi, healer);
}

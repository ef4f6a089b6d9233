// Builds a pattern whose conditions are closures, and writes it into the matcher's memory.

import { Graph, loadModule } from "./graph.mjs";
import { show, TfloError } from "./values.mjs";

export {
  Absent,
  FieldError,
  FingerprintMismatch,
  GraphStateError,
  LimitError,
  Match,
  OutOfOrderError,
  SnapshotError,
  TfloError,
} from "./values.mjs";

export class PatternError extends TfloError {
  name = "PatternError";
}

const NEVER = 2n ** 63n - 1n;
const LONGEST = 2 ** 62;
const OPTIONS = ["key", "time", "unit", "late", "buffer", "ttl", "version", "onError", "wasm"];
const ADVICE = '. Put the records in order, or give load() { buffer: "5s" } or { late: "drop" }.';
const isNegation = (step) => step?.link.startsWith("not_");

/** The nanoseconds of a number of milliseconds, or of text such as "1m30s". */
function nanoseconds(duration, units) {
  if (duration === undefined) return 0n;
  const text = typeof duration === "number" ? `${duration}ms` : String(duration);
  let length = 0;
  const rest = text.replace(/(\d+(?:\.\d+)?) ?([a-z]+) ?/g, (_, count, unit) => {
    length += count * units[unit];
    return "";
  });
  if (!rest && length >= 1 && length <= LONGEST) return BigInt(Math.round(length));
  throw new RangeError(
    `${show(duration)} is no duration. Give milliseconds, or text such as "30s" or "1h30m".`,
  );
}

/** A sequence of steps to find in each key's records. Each method gives a new pattern. */
export class Pattern {
  #own;

  constructor(name = "pattern") {
    this.#own = { name, steps: [], skip: "no_skip" };
  }

  #require(condition, problem) {
    if (!condition) throw new PatternError(`The pattern ${show(this.#own.name)} ${problem}.`);
  }

  #with(changes) {
    const made = new Pattern();
    made.#own = { ...this.#own, ...changes };
    const pair = made.#own.steps.slice(-2);
    this.#require(
      !(pair.some(isNegation) && pair.some((step) => step.optional)),
      "has a negation directly beside an optional step, which has no meaning",
    );
    return made;
  }

  #add(link, test, options = {}) {
    const { steps } = this.#own;
    const { name = `step_${steps.length}`, within } =
      typeof options === "string" ? { name: options, within: undefined } : options;
    this.#require(
      (link === "when") === !steps.length,
      "must have when() as its first step, and only there",
    );
    this.#require(
      typeof test === "function",
      `needs a function as a condition, but got ${show(test)}`,
    );
    this.#require(
      typeof name === "string" && steps.every((step) => step.name !== name),
      `cannot have a step named ${show(name)}: the name is taken or is not text`,
    );
    return this.#with({ steps: [...steps, { name, link, test, within, low: 1, high: 1 }] });
  }

  #changeLast(method, changes) {
    const last = this.#own.steps.at(-1);
    this.#require(last && !isNegation(last), `needs a step that takes records before ${method}()`);
    this.#require(
      !changes.repeats || !last.repeats,
      `has times() twice on the step ${show(last.name)}`,
    );
    this.#require(!changes.consecutive || last.repeats, "needs times() before consecutive()");
    return this.#with({ steps: [...this.#own.steps.slice(0, -1), { ...last, ...changes }] });
  }

  // No method is named `then`, since `await` would take a pattern for a promise.
  when = (test, options) => this.#add("when", test, options);
  next = (test, options) => this.#add("next", test, options);
  followedBy = (test, options) => this.#add("then", test, options);
  followedByAny = (test, options) => this.#add("then_any", test, options);
  notNext = (test, options) => this.#add("not_next", test, options);
  notFollowedBy = (test, options) => this.#add("not_then", test, options);
  consecutive = () => this.#changeLast("consecutive", { consecutive: true });
  optional = () => this.#changeLast("optional", { optional: true });
  within = (duration) => this.#with({ within: duration });
  afterMatch = (skip) => this.#with({ skip });
  maxAttempts = (most) => this.#with({ most });
  timeouts = () => this.#with({ timeouts: true, emit: undefined });
  emit = (emit) => this.#with({ emit });

  times(low, high = low) {
    const most = high ?? Infinity;
    const isWhole = Number.isSafeInteger(low) && (Number.isSafeInteger(most) || most === Infinity);
    this.#require(
      isWhole && low >= 0 && most >= Math.max(low, 1),
      `needs whole numbers with 0 <= low <= high and 1 <= high in times(), but got ${show([low, high])}`,
    );
    return this.#changeLast("times", {
      low: Math.max(low, 1),
      high: most,
      repeats: true,
      ...(low ? {} : { optional: true }),
    });
  }

  #check({ skips, mostSteps, units }, options) {
    const { steps, within, skip, most = 1, timeouts, emit } = this.#own;
    const [last, isTimed] = [steps.at(-1), within || steps.some((step) => step.within)];
    this.#require(
      last && steps.length <= mostSteps,
      `needs from 1 to ${mostSteps} steps. Start it with when()`,
    );
    this.#require(
      last.link !== "not_then" || last.within || within,
      "ends with notFollowedBy, so it needs a time limit. Add within()",
    );
    this.#require(isTimed || !timeouts, "has no time limit, so it has no timeouts(). Add within()");
    this.#require(
      skips.includes(skip),
      `needs one of ${show(skips)} in afterMatch(), but got ${show(skip)}`,
    );
    this.#require(
      Number.isSafeInteger(most) && most > 0,
      "needs a whole number of at least 1 in maxAttempts()",
    );
    this.#require(!emit || typeof emit === "function", "needs a function of the match in emit()");
    this.#require(
      options.time || !(isTimed || options.ttl || options.buffer),
      'needs to know the time. Give load() { time: "ts" }',
    );
    this.#require(
      Object.hasOwn(units, options.unit ?? "ms"),
      `needs one of ${show(Object.keys(units))} as its unit`,
    );
    this.#require(
      ["error", "drop"].includes(options.late ?? "error"),
      'needs "error" or "drop" as the option late',
    );
    const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
    this.#require(!unknown, `has no option ${show(unknown)}. The options are ${show(OPTIONS)}`);
  }

  /** A new graph with no state, whose rows hold this pattern's matches. */
  async load(options = {}) {
    const [module, manifest] = await loadModule(options.wasm);
    const {
      builder,
      ports: [port],
      patterns: [pattern],
      snapshot: { graph },
    } = manifest;
    const { name, steps, skip, most, timeouts, emit } = this.#own;
    const { key, time, unit = "ms", version = "" } = options;
    this.#check(builder, options);
    const [within, delay, ttl] = [this.#own.within, options.buffer, options.ttl].map((one) =>
      nanoseconds(one, builder.units),
    );
    const rules = steps.map((step) => [
      ...[step.link, step.consecutive ? "next" : "then"].map((link) => builder.links[link]),
      ...[
        step.low,
        step.high === Infinity ? NEVER : step.high,
        +!!step.optional,
        nanoseconds(step.within, builder.units),
      ],
    ]);
    const mask = (test) =>
      steps.reduce((sum, step, n) => sum + (BigInt(test(step)) << BigInt(n)), 0n);
    const hasClock = !!(within || delay || ttl || steps.some((step) => step.within));
    const words = {
      clock: builder.clocks[+hasClock],
      count: steps.length,
      within,
      starts: 0,
      timed_steps: 0,
      skip: builder.skips.indexOf(skip),
      gives_timeouts: +!!timeouts,
      closures: mask((step) => step.test.length < 2),
      attempt_closures: mask((step) => step.test.length >= 2),
      always: mask(() => true) + (1n << BigInt(builder.mostSteps)),
      buffers: +(delay > 0),
      drops_late: +(options.late ? options.late === "drop" : delay > 0),
      keyed: +!!key,
      delay,
      ttl,
    };
    manifest.setUp = (machine) => {
      const size = builder.ruleSize * (rules.length + 1);
      const at = machine.allocate(size);
      machine.bytes.fill(0, at, at + size);
      for (const [n, rule] of rules.entries()) {
        for (const [word, value] of rule.entries())
          machine.setInt(at + n * builder.ruleSize + 8 * word, value);
      }
      const set = (fields) => {
        for (const field in fields) machine.setInt(builder.at[field], fields[field]);
      };
      set({ ...words, rules: at });
      if (!time) machine.setInt(port.timeAt, 0);
      machine.wasm.complete_rules(pattern.shape);
      if (most) set({ limit: most, per_record: 0 });
    };

    const functions = { ...steps.map((step) => step.test), emit, key, time };
    for (const [field, given] of [
      [port.key, key],
      [port.time, time],
    ]) {
      if (typeof given === "string")
        Object.assign(field, { function: null, name: given, title: `field ${show(given)}` });
    }
    manifest.functions = [];
    manifest.snapshot.sharedClock = hasClock;
    for (const refusal of [...manifest.wording.order, ...manifest.wording.peekOrder])
      refusal[2] = ADVICE;
    manifest.scale = port.scale = builder.units[unit];
    manifest.wording.keyTitle = port.key.name ?? "key";
    if (!key)
      Object.assign(manifest.scopes[0], {
        keys: 0,
        slots: builder.at.blocks,
        keyCount: builder.at.blocks,
      });
    if (!key) port.key = 0;
    if (!time) port.time = null;
    const overflow = pattern.overflow
      .replace("'pattern'", () => show(name))
      .replace(/over [\d,]+.*GiB,/, "too many open attempts")
      .replace(/, use then.*/, ", or raise the limit with maxAttempts().");
    Object.assign(pattern, {
      name,
      overflow,
      steps: steps.map((step) => step.name),
      tests: [...steps.keys()],
      emit: emit && "emit",
    });
    graph.graph.push(
      JSON.stringify([
        name,
        pattern.steps,
        String(rules),
        `${within}`,
        skip,
        !!timeouts,
        port.key.name,
        port.time?.name,
        version,
      ]),
    );
    return new Graph(module, manifest, { functions, onError: options.onError });
  }
}

export class PatternError extends TfloError {}

/** Milliseconds, or text such as "30s" or "1h30m". */
export type Duration = number | string;
/** It gets the match so far only if it declares the second parameter. */
export type Condition<R> = (record: R, match: Match<R>) => unknown;
/** A step's name, or that and the time within which it must follow the step before. */
export type Step = string | { name?: string; within?: Duration };

export interface PatternOptions<R> extends Options {
  key?: string | ((record: R) => Key | null);
  time?: string | ((record: R) => Time);
  /** The unit of times that are numbers. The default is "ms". */
  unit?: "ns" | "us" | "ms" | "s" | "m" | "h" | "d";
  /** How long records wait, so that those which are out of order by less can be sorted. */
  buffer?: Duration;
  /** What happens to a late record. The default is "error" or, with a buffer, "drop". */
  late?: "error" | "drop";
  /** Forgets a key that has been idle for longer. */
  ttl?: Duration;
  /** Stands for the conditions in a snapshot. Change it when they change. */
  version?: string;
}

/** A sequence of steps to find in each key's records. Each method gives a new pattern. */
export class Pattern<R = any, Value = Match<R>> {
  constructor(name?: string);
  when(condition: Condition<R>, step?: Step): Pattern<R, Value>;
  next(condition: Condition<R>, step?: Step): Pattern<R, Value>;
  followedBy(condition: Condition<R>, step?: Step): Pattern<R, Value>;
  followedByAny(condition: Condition<R>, step?: Step): Pattern<R, Value>;
  notNext(condition: Condition<R>, step?: Step): Pattern<R, Value>;
  notFollowedBy(condition: Condition<R>, step?: Step): Pattern<R, Value>;
  /** `Infinity` is no upper bound. */
  times(low: number, high?: number | null): Pattern<R, Value>;
  consecutive(): Pattern<R, Value>;
  optional(): Pattern<R, Value>;
  within(duration: Duration): Pattern<R, Value>;
  afterMatch(skip: "no_skip" | "skip_to_next" | "skip_past_last"): Pattern<R, Value>;
  maxAttempts(count: number): Pattern<R, Value>;
  timeouts(): Pattern<R, Match<R>>;
  emit<T>(make: (match: Match<R>) => T): Pattern<R, T>;
  load(options?: PatternOptions<R>): Promise<Graph<R, Value>>;
}

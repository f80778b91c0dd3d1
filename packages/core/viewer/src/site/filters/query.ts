// The filters in the address, and what they ask of the server.
import { joined, listed, type Route } from "../../route";
import { moment } from "./periods";

export const REPEATABLE = ["tag", "meta", "score", "trait"];
const FILTERS = [
  "q",
  "project",
  "since",
  "until",
  "status",
  "user",
  "session",
  "release",
  "model",
  "tool",
];

export const picked = (route: Route, keys: string[]): Route =>
  Object.fromEntries(keys.filter((key) => route[key]).map((key) => [key, route[key]]));

export const filtersOf = (route: Route): Route => picked(route, [...FILTERS, ...REPEATABLE]);

/** Another filter means other rows, so the list begins again. */
export const FIRST_PAGE: Route = { after: undefined };

/** The filters, and one more. A second value for a filter that takes one becomes a trait. */
export function narrowed(filters: Route, name: string, value: string): Route {
  if (REPEATABLE.includes(name)) {
    return { ...filters, [name]: joined([...listed(filters[name]), value]) };
  }
  const isFree = FILTERS.includes(name) && value && (filters[name] ?? value) === value;
  return isFree ? { ...filters, [name]: value } : narrowed(filters, "trait", `${name}=${value}`);
}

/** The filters, and of their runs those that have a value other than these. Null is no value. */
export const besides = (filters: Route, name: string, values: (string | null)[]): Route =>
  narrowed(filters, "besides", JSON.stringify([name, ...values]));

/** Worked out for each request, since "the last hour" moves. */
export function queryOf(filters: Route): Route {
  const { q, user, session, since, until, ...rest } = filters;
  return {
    ...rest,
    words: q?.trim(),
    user_id: user,
    session_id: session,
    since: moment(since),
    until: moment(until),
  };
}

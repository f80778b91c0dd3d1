// A period's ends are written as for the commands: an age such as 7d, a date, or a time.

export const ANY_TIME = "all";

export const PERIODS = new Map([
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["14d", "Last 14 days"],
  ["30d", "Last 30 days"],
  ["90d", "Last 90 days"],
  [ANY_TIME, "Any time"],
]);

const SECONDS = { s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };
const AGE = /^(\d+(?:\.\d+)?)([smhdw])$/;

export function dateOf(text: string | undefined): Date | undefined {
  if (!text || text === ANY_TIME) return undefined;
  const [, amount, unit] = AGE.exec(text) ?? [];
  if (unit) return new Date(Date.now() - Number(amount) * SECONDS[unit as "s"] * 1000);
  if (!/^\d{4}-\d\d-\d\d/.test(text)) return new Date(Number.NaN);
  // Without a time of day, a browser would take the date for one in UTC.
  return new Date(text.length === 10 ? `${text}T00:00` : text);
}

export function moment(text: string | undefined): string | undefined {
  const date = dateOf(text);
  if (date && Number.isNaN(+date)) {
    throw new Error(`"${text}" is no time. Give an age such as 7d, or a date such as 2026-01-31.`);
  }
  // The server's own times are more exact than a Date.
  return text?.endsWith("Z") ? text : date?.toISOString();
}

const isMidnight = (date: Date) => +date === new Date(date).setHours(0, 0, 0, 0);

const formats = new Map<string, Intl.DateTimeFormat>();

/** They are slow to make, and a chart needs one for each bar. */
function formatOf(options: Intl.DateTimeFormatOptions): Intl.DateTimeFormat {
  const key = JSON.stringify(options);
  const format = formats.get(key) ?? new Intl.DateTimeFormat(undefined, options);
  formats.set(key, format);
  return format;
}

export function periodText(since: string | undefined, until: string | undefined): string {
  const named = !until && PERIODS.get(since ?? ANY_TIME);
  if (named) return named;
  const [from, to] = [dateOf(since), dateOf(until)];
  const ends = [from, to].filter((end) => end !== undefined);
  if (ends.some((end) => Number.isNaN(+end))) return "Not a period";
  if (from && to && to <= from) return "Not a period";
  const isDays = ends.every(isMidnight);
  const format = formatOf({
    weekday: "short",
    month: "short",
    day: "numeric",
    ...(ends.some((end) => end.getFullYear() !== new Date().getFullYear()) && { year: "numeric" }),
    ...(!isDays && { hour: "numeric", minute: "2-digit" }),
  });
  if (from && to) return format.formatRange(from, isDays ? +to - 1 : to);
  return from ? `Since ${format.format(from)}` : `Before ${format.format(to)}`;
}

/** The periods on offer, each with its length in hours. */
export const PERIODS = new Map([
  ["hour", "1"],
  ["day", "24"],
  ["week", "168"],
  ["month", "720"],
]);

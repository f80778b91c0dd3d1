import { useState } from "preact/hooks";
import type { Route } from "../../route";
import { ANY_TIME, dateOf, PERIODS } from "./periods";

/** A day without a time is in the period as a whole, so the end is the midnight after it. */
const ENDS = [
  { name: "since", title: "From", daysOn: 0 },
  { name: "until", title: "Until", daysOn: 1 },
];

/** An end as its two fields hold it. */
function fieldsOf(text: string | undefined, daysOn: number): string[] {
  const date = dateOf(text);
  if (!date || Number.isNaN(+date)) return [];
  const isMidnight = !date.getHours() && !date.getMinutes();
  if (isMidnight) date.setDate(date.getDate() - daysOn);
  const local = new Date(+date - date.getTimezoneOffset() * 60_000).toJSON();
  return [local.slice(0, 10), isMidnight ? "" : local.slice(11, 16)];
}

/** In UTC, so that a link means the same to a reader elsewhere. */
function endOf([day, time]: string[], daysOn: number): string | undefined {
  if (!day) return undefined;
  const date = new Date(`${day}T${time || "00:00"}`);
  if (!time) date.setDate(date.getDate() + daysOn);
  return date.toJSON();
}

interface Props {
  filters: Route;
  onChoose(ends: Route): void;
}

export function PeriodPanel({ filters, onChoose }: Props) {
  const [fault, setFault] = useState("");
  // An age such as 7d fills no field: its time of day would stay when a day is chosen.
  const given = ENDS.map(({ name, daysOn }) =>
    filters[name]?.includes("-") ? fieldsOf(filters[name], daysOn) : [],
  );
  function onSubmit(event: Event) {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    const fields = (name: string) => form.getAll(name) as string[];
    const [since, until] = ENDS.map(({ name, daysOn }) => endOf(fields(name), daysOn));
    const lacksDay = ENDS.map(({ name }) => fields(name)).some(([day, time]) => time && !day);
    if (lacksDay) setFault("A time needs its day.");
    else if (since && until && until <= since) setFault("Until must be later than From.");
    else onChoose({ since: since ?? ANY_TIME, until });
  }
  return (
    <>
      <div class="offers">
        {[...PERIODS].map(([since, title]) => (
          <button key={since} type="button" onClick={() => onChoose({ since, until: undefined })}>
            {title}
          </button>
        ))}
      </div>
      <form class="range" onSubmit={onSubmit}>
        {ENDS.map(({ name, title }, n) => (
          <div key={name}>
            {title}
            <input
              name={name}
              type="date"
              max="9999-12-30"
              aria-label={title}
              defaultValue={given[n]?.[0]}
            />
            <input
              name={name}
              type="time"
              aria-label={`${title}, time of day`}
              defaultValue={given[n]?.[1]}
            />
          </div>
        ))}
        <p class={fault ? "wrong" : "hint"} role={fault ? "alert" : undefined}>
          {fault || "Without a time, the whole day counts."}
        </p>
        <button type="submit">Apply</button>
      </form>
    </>
  );
}

import { useState } from "preact/hooks";
import type { Offer } from "../../data/types";
import { count } from "../../format";
import type { Route } from "../../route";
import { useScreen } from "../screen";

const MOST_SHOWN = 50;
const FORMS = new Map([
  ["meta", { example: "plan=pro", pattern: "[^=]+=.*" }],
  ["score", { example: "accuracy<0.5", pattern: "[^<=>]+(<=|>=|<|=|>).+" }],
]);

interface Props {
  of: string;
  title: string;
  filters: Route;
  onChoose(value: string): void;
}

/** The values that the other filters leave. Any other can be typed. */
export function Offers({ of, title, filters, onChoose }: Props) {
  const [typed, setTyped] = useState("");
  const { value: offers, failure } = useScreen<Offer[]>("choices", filters, { of }, 10_000);
  const wanted = typed.trim();
  const found = offers?.filter(([value]) => value.toLowerCase().includes(wanted.toLowerCase()));
  const form = FORMS.get(of);
  function onSubmit(event: Event) {
    event.preventDefault();
    onChoose(wanted);
  }
  return (
    <>
      <form onSubmit={onSubmit}>
        <input
          aria-label={title}
          placeholder={form ? `Such as ${form.example}` : "Type, or choose below"}
          title={form && `Such as ${form.example}`}
          pattern={form?.pattern ?? ".*\\S.*"}
          required
          value={typed}
          onInput={(event) => setTyped(event.currentTarget.value)}
        />
      </form>
      <div class="offers">
        {found?.slice(0, MOST_SHOWN).map(([value, runs]) => (
          <button key={value} type="button" title={value} onClick={() => onChoose(value)}>
            <span>{value}</span> <small>{runs !== null && count(runs)}</small>
          </button>
        ))}
      </div>
      <p class="hint">
        {failure ??
          (!found
            ? "Loading…"
            : wanted
              ? "Enter takes it as typed."
              : !found.length
                ? "These runs have none."
                : found.length > MOST_SHOWN && "Type to find more.")}
      </p>
    </>
  );
}

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { CaseFile } from "../../data/types";
import { saveFile } from "../api";

interface Props {
  name: string;
  /** Asks for the file's text, and for what the reader should know of it. */
  load(): Promise<CaseFile>;
  children: ComponentChildren;
}

/** A button that saves a file which the server makes, and says how that went. */
export function Download({ name, load, children }: Props) {
  const [state, setState] = useState<{ isBusy?: boolean; notes?: string; failure?: string }>({});
  async function save() {
    setState({ isBusy: true });
    try {
      const { text, notes } = await load();
      setState({ notes: notes.join(" ") });
      if (text) saveFile(text, name);
    } catch (error) {
      setState({ failure: (error as Error).message });
    }
  }
  return (
    <>
      <button type="button" disabled={state.isBusy} onClick={save}>
        {children}
      </button>
      <span class={state.failure ? "wrong" : "hint"} role="status">
        {state.isBusy ? "Making the file…" : (state.failure ?? state.notes)}
      </span>
    </>
  );
}

import type { ComponentChildren } from "preact";
import type { DiffView } from "../data/types";
import { DiffPage } from "../diff/DiffPage";
import { PendingPage, useLoaded } from "../parts/loading";
import { askAgain, storyPath } from "./api";

export function ServedDiff(props: { oldId: string; newId: string; back: ComponentChildren }) {
  const { oldId, newId, back } = props;
  const loaded = useLoaded<DiffView>(
    (known) => askAgain(`${storyPath(newId)}/diff`, { against: oldId }, known),
    [oldId, newId],
    ({ rows }) => 2000 + rows.length * 5,
  );
  if (loaded.value) return <DiffPage diff={loaded.value} back={back} />;
  return <PendingPage of={loaded} back={back} />;
}

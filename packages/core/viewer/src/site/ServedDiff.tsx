import type { ComponentChildren } from "preact";
import type { DiffView } from "../data/types";
import { DiffPage } from "../diff/DiffPage";
import { PendingPage, useLoaded } from "../parts/loading";
import { listed, useRoute } from "../route";
import { storyPath } from "./api";
import { SETTLED_MS, updated } from "./runs/updates";

const isRunning = (diff?: DiffView) => [diff?.old.status, diff?.new.status].includes("running");

export function ServedDiff(props: { oldId: string; newId: string; back: ComponentChildren }) {
  const { oldId, newId, back } = props;
  // Two runs that were ticked in a list have no order but that of their starts.
  const picks = listed(useRoute().pick);
  const areTicked = picks.includes(oldId) && picks.includes(newId);
  const query = { against: oldId, by_start: String(areTicked) };
  const loaded = useLoaded<DiffView>(
    (known) => updated(`${storyPath(newId)}/diff`, query, known, isRunning(known)),
    [newId, query],
    () => SETTLED_MS,
  );
  if (!loaded.value || loaded.isStale) return <PendingPage of={loaded} back={back} />;
  return <DiffPage diff={loaded.value} back={back} hasRuns />;
}

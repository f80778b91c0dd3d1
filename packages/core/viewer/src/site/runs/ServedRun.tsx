// A run's page, with what only a server adds to it.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { isNamedBy } from "../../data/source";
import type { Key } from "../../data/types";
import { Link } from "../../parts/Link";
import { go, type Route } from "../../route";
import { StoryPage } from "../../story/StoryPage";
import { download, send, storyPath } from "../api";
import { filtersOf } from "../filters/query";
import { Labels } from "./Labels";
import { liveSource } from "./updates";

interface Props {
  runId: string;
  route: Route;
  /** The state of the list that the run was opened from. */
  list: Route;
  /** Undefined until it is known. */
  signedIn: Key | undefined;
  back: ComponentChildren;
}

export function ServedRun({ runId, route, list, signedIn, back }: Props) {
  const isAdmin = signedIn === null || signedIn?.role === "admin";
  const whole = (runIds: string[]) => runIds.find((id) => isNamedBy(id, runId)) ?? runId;
  return (
    <StoryPage
      key={runId}
      source={liveSource}
      {...{ runId, route, back }}
      labels={({ headline }) => (
        <Labels runId={whole(headline.run_ids)} list={list} needsKey={signedIn?.role === "read"} />
      )}
      actions={(runIds) => (
        <Actions runId={whole(runIds)} {...{ runIds, list }} mayDelete={isAdmin} />
      )}
    />
  );
}

function Actions(props: { runId: string; runIds: string[]; list: Route; mayDelete: boolean }) {
  const { runId, runIds, list, mayDelete } = props;
  const [failure, setFailure] = useState<string>();
  function save() {
    download(`${storyPath(runId)}/html`, `${runId.slice(0, 8)}.html`).catch((error: Error) =>
      setFailure(error.message),
    );
  }
  function remove() {
    const what = runIds.length > 1 ? `these ${runIds.length} runs` : "this run";
    if (!confirm(`Delete ${what} for good?`)) return;
    send("delete", runIds).then(
      () => go({ pick: undefined }, "replace", list),
      (error: Error) => setFailure(error.message),
    );
  }
  return (
    <span class="actions">
      {failure && (
        <span class="wrong" role="alert">
          {failure}
        </span>
      )}
      <Link to={{ pick: runId }} from={list.page ? filtersOf(list) : list}>
        Compare
      </Link>
      <button type="button" onClick={save}>
        Download
      </button>
      {mayDelete && (
        <button type="button" onClick={remove}>
          Delete
        </button>
      )}
    </span>
  );
}

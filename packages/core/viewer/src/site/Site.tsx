// The live viewer: which screen an address names, and what all of them share.

import { useLayoutEffect, useState } from "preact/hooks";
import type { Key } from "../data/types";
import { Link } from "../parts/Link";
import { useLoaded } from "../parts/loading";
import { TopBar } from "../parts/TopBar";
import { type Route, useRoute } from "../route";
import { ask, CONNECTION, SIGNED_OUT } from "./api";
import { CaseOfRun } from "./experiments/CaseOfRun";
import { ExperimentsPage } from "./experiments/ExperimentsPage";
import { FilterBar } from "./filters/FilterBar";
import { filtersOf, picked } from "./filters/query";
import { useOffered } from "./offered";
import { OverviewPage } from "./overview/OverviewPage";
import { ReviewPage } from "./review/ReviewPage";
import { FailedSaves } from "./review/saves";
import { RunsPage } from "./runs/RunsPage";
import { ServedRun } from "./runs/ServedRun";
import { ServedDiff } from "./ServedDiff";
import { SignIn } from "./SignIn";
import { secret, switchSecret } from "./secret";
import { ServedSession } from "./sessions/ServedSession";
import { SessionsPage } from "./sessions/SessionsPage";

const SCREENS = [
  { page: undefined, title: "Runs", Screen: RunsPage, defaults: {} },
  { page: "overview", title: "Overview", Screen: OverviewPage, defaults: { since: "14d" } },
  { page: "sessions", title: "Sessions", Screen: SessionsPage, defaults: {} },
  { page: "review", title: "Review", Screen: ReviewPage, defaults: {} },
  { page: "experiments", title: "Experiments", Screen: ExperimentsPage, defaults: {} },
] as const;
const LIST_STATE = ["page", "sort", "order", "by", "after", "pick", "round"];
const EXPERIMENTS_STATE = ["experiment", "from_run", "old", "new", "within"];

function useAnnounced(name: string) {
  const [detail, setDetail] = useState<string>();
  useLayoutEffect(() => addEventListener(name, (e) => setDetail((e as CustomEvent).detail)), []);
  return detail;
}

export function Site() {
  const signedOut = useAnnounced(SIGNED_OUT);
  const outage = useAnnounced(CONNECTION);
  if (signedOut !== undefined) {
    return <SignIn reason={signedOut} />;
  }
  return (
    <>
      <Screens />
      <FailedSaves />
      {outage && (
        <p class="outage" role="alert">
          {outage} What you see may be out of date. Trying again…
        </p>
      )}
    </>
  );
}

function Screens() {
  const route = useRoute();
  const key = useLoaded(
    () => ask<Key>("ui/key"),
    [],
    () => false,
  ).value;
  const { page, title, Screen, defaults } =
    SCREENS.find((s) => s.page === route.page) ?? SCREENS[0];
  const hasExperiments = !!useOffered()?.includes("experiments");
  const isExperiments = page === "experiments";
  const isComparison = isExperiments && route.old && route.new;
  // The list's state stays in the address while a run or a session is open.
  const list = {
    ...filtersOf(route),
    ...picked(route, LIST_STATE),
    ...(isExperiments && picked(route, EXPERIMENTS_STATE)),
  };
  const backTo = (text: string, to: Route) => (
    <Link to={to} from={{}} class="back">
      {text}
    </Link>
  );
  if (route.run) {
    const below = { ...list, ...picked(route, ["open", "within", "turns"]) };
    const back = backTo(route.open ? "Session" : isComparison ? "Comparison" : title, below);
    if (route.against) return <ServedDiff oldId={route.against} newId={route.run} back={back} />;
    return (
      <>
        <ServedRun runId={route.run} signedIn={key} {...{ route, list, back }} />
        {hasExperiments && <CaseOfRun runId={route.run} />}
      </>
    );
  }
  if (route.open) {
    const at = JSON.stringify([route.within, route.open]);
    return <ServedSession key={at} route={route} back={backTo(title, list)} />;
  }
  const filters = filtersOf(route.until ? route : { ...defaults, ...route });
  return (
    <>
      <TopBar title={isComparison ? `${route.old} → ${route.new}` : title}>
        <h1>Spanloom</h1>
        <nav class="screens" aria-label="Screens">
          {SCREENS.filter((each) => hasExperiments || each.page !== "experiments").map((each) => (
            <Link
              key={each.title}
              to={{ page: each.page }}
              from={filters}
              isCurrent={each.page === page}
            >
              {each.title}
            </Link>
          ))}
        </nav>
        {secret() && (
          <span class="actions">
            {key && (
              <span class="hint">
                {key.project} · {key.role} key
              </span>
            )}
            <button type="button" onClick={() => switchSecret("")}>
              Sign out
            </button>
          </span>
        )}
      </TopBar>
      <main class="listing">
        {!isExperiments && <FilterBar {...{ route, filters }} hasProjects={!key} />}
        <Screen {...{ route, filters }} signedIn={key} />
      </main>
    </>
  );
}

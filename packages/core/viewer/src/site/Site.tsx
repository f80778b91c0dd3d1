// The pages around the viewer, when a server serves it.
import { useEffect, useState } from "preact/hooks";
import { Link } from "../parts/Link";
import { Pending, useLoaded } from "../parts/loading";
import { TopBar } from "../parts/TopBar";
import { go, type Route, useRoute } from "../route";
import { StoryPage } from "../story/StoryPage";
import { ask, SIGNED_OUT, type SiteFacts, servedSource, storyPath } from "./api";
import { RunsPage } from "./RunsPage";
import { ServedDiff } from "./ServedDiff";
import { SessionsPage } from "./SessionsPage";
import { SignIn } from "./SignIn";
import { TrendsPage } from "./TrendsPage";

const PAGES = [
  { key: undefined, title: "Runs", Page: RunsPage },
  { key: "sessions", title: "Sessions", Page: SessionsPage },
  { key: "trends", title: "Trends", Page: TrendsPage },
] as const;
const FACTS_MS = 10_000;

export function Site() {
  const [isSignedOut, setSignedOut] = useState(false);
  useEffect(() => addEventListener(SIGNED_OUT, () => setSignedOut(true)), []);
  return isSignedOut ? <SignIn onDone={() => setSignedOut(false)} /> : <Pages />;
}

/** The list's filters stay in the address while a run is open, and the run's own state does not. */
function listState({ project, status, q, session, hours, before }: Route): Route {
  return { project, status, q, session, hours, before };
}

function Pages() {
  const route = useRoute();
  const facts = useLoaded(
    () => ask<SiteFacts>("ui/site"),
    [],
    () => FACTS_MS,
  );
  const { role = "read", projects = [] } = facts.value ?? {};
  if (route.run) {
    const back = (
      <Link to={listState(route)} from={{}} class="back">
        Runs
      </Link>
    );
    if (route.against) return <ServedDiff oldId={route.against} newId={route.run} back={back} />;
    return (
      <StoryPage
        key={route.run}
        source={servedSource}
        runId={route.run}
        route={route}
        back={back}
        actions={(runIds) => <Actions runIds={runIds} mayDelete={role !== "read"} route={route} />}
      />
    );
  }
  const { key, Page } = PAGES.find((page) => page.key === route.page) ?? PAGES[0];
  const signOut = () =>
    ask("ui/sign-out", {}, { method: "POST" }).then(() => dispatchEvent(new Event(SIGNED_OUT)));
  return (
    <>
      <TopBar>
        <h1>Spanloom</h1>
        <select
          aria-label="Project"
          value={route.project ?? ""}
          onChange={(event) => go({ project: event.currentTarget.value, page: key }, "push", {})}
        >
          <option value="">{facts.value?.role ? projects[0] : "All projects"}</option>
          {!role && projects.map((name) => <option key={name}>{name}</option>)}
        </select>
        <div class="tabs pages">
          <nav aria-label="Pages">
            {PAGES.map((page) => (
              <Link
                key={page.title}
                to={{ page: page.key, project: route.project }}
                from={{}}
                isCurrent={page.key === key}
              >
                {page.title}
              </Link>
            ))}
          </nav>
        </div>
        {facts.value?.role && (
          <button type="button" onClick={signOut}>
            Sign out
          </button>
        )}
      </TopBar>
      <Page route={route} />
    </>
  );
}

function Actions(props: { runIds: string[]; mayDelete: boolean; route: Route }) {
  const { runIds, mayDelete, route } = props;
  const [failure, setFailure] = useState<string>();
  function remove() {
    const what = runIds.length > 1 ? `these ${runIds.length} runs` : "this run";
    if (!confirm(`Delete ${what} for good?`)) return;
    ask("delete", {}, { method: "POST", body: JSON.stringify(runIds) }).then(
      () => go(listState(route), "replace", {}),
      (error: Error) => setFailure(error.message),
    );
  }
  return (
    <span class="actions">
      {failure && <Pending of={{ failure }} />}
      <Link to={{ ...listState(route), against: route.run }} from={{}}>
        Compare
      </Link>
      <a href={`api/${storyPath(runIds[0] ?? "")}/html`} download>
        Download
      </a>
      {mayDelete && (
        <button type="button" onClick={remove}>
          Delete
        </button>
      )}
    </span>
  );
}

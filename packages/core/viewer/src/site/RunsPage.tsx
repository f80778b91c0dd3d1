import { Link } from "../parts/Link";
import { LIVE_MS, Pending, useLoaded } from "../parts/loading";
import { RunTable } from "../parts/RunTable";
import { go, type Route } from "../route";
import { ask, type RunPage } from "./api";
import { PERIODS } from "./periods";

const STATUSES = ["running", "ok", "error", "blocked", "paused", "cancelled", "lost"];

export function RunsPage({ route }: { route: Route }) {
  const { project, status, q, session, hours, before } = route;
  const page = useLoaded(
    () => {
      const since = Number(hours) && new Date(Date.now() - Number(hours) * 3_600_000).toISOString();
      const query = { project, status, before, words: q, session_id: session };
      return ask<RunPage>("ui/runs", { ...query, since: since || undefined });
    },
    [project, status, q, session, hours, before],
    () => LIVE_MS,
  );
  const filter = (name: string) => (event: Event) =>
    go({ [name]: (event.target as HTMLInputElement).value, before: undefined });
  const isFiltered = project || status || q || session || hours || before;
  if (page.value?.runs.length === 0 && !isFiltered) return <FirstRun />;
  return (
    <main class="listing">
      <search class="toolbar">
        <input
          type="search"
          aria-label="Search runs"
          placeholder="Search prompts, results and names"
          value={q ?? ""}
          onInput={filter("q")}
        />
        <select aria-label="Status" value={status ?? ""} onChange={filter("status")}>
          <option value="">Any status</option>
          {STATUSES.map((each) => (
            <option key={each}>{each}</option>
          ))}
        </select>
        <select aria-label="Period" value={hours ?? ""} onChange={filter("hours")}>
          <option value="">Any time</option>
          {[...PERIODS].map(([name, length]) => (
            <option key={name} value={length}>
              The last {name}
            </option>
          ))}
        </select>
        {session && <Link to={{ session: undefined }}>Session {session} ✕</Link>}
        {route.against && (
          <Link to={{ against: undefined }}>
            Choose the run to compare {route.against.slice(0, 8)} with ✕
          </Link>
        )}
      </search>
      <div class="sheet">
        {!page.value ? (
          <Pending of={page} />
        ) : page.value.runs.length ? (
          <RunTable headlines={page.value.runs} />
        ) : (
          <p class="empty">No run matches.</p>
        )}
        <p class="paging">
          {before && <Link to={{ before: undefined }}>Newest</Link>}
          {page.value?.next && <Link to={{ before: page.value.next }}>Older</Link>}
        </p>
      </div>
    </main>
  );
}

function FirstRun() {
  const url = new URL(".", location.href).href.replace(/\/$/, "");
  return (
    <main class="welcome">
      <h2>No runs yet</h2>
      <p>Put this at the top of your app. Its runs appear here as they start.</p>
      <pre class="json">{`import spanloom\n\nspanloom.set_tracking_uri("${url}")\nspanloom.autolog()`}</pre>
      <p>
        Or try <code>spanloom demo --uri {url}</code>. If this server asks for keys, set{" "}
        <code>SPANLOOM_API_KEY</code> to a write key.
      </p>
    </main>
  );
}
